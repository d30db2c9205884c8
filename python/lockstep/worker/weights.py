"""A model's weights: listing them, filling them from the rank, and casting them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from .channel import Channel, Json
from .tensors import dtype_name, received_tensor

_ELEMENTS_AT_A_TIME = 1 << 20


@dataclass(frozen=True)
class Precision:
    rounded: torch.dtype
    # What an oracle computes in; None for any other run.
    wide: torch.dtype | None

    def widen(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.wide is None or not tensor.is_floating_point():
            return tensor
        return tensor.to(self.wide) if tensor.dtype.itemsize < self.wide.itemsize else tensor


@dataclass
class Weight:
    tensor: torch.Tensor
    # More than one if it is tied.
    names: list[str]
    is_buffer: bool
    # Whether a checkpoint holds it.
    is_saved: bool
    dtype: torch.dtype

    def describe(self) -> Json:
        shape, dtype = list(self.tensor.shape), dtype_name(self.dtype)
        return {
            "names": self.names,
            "shape": shape,
            "dtype": dtype,
            "buffer": self.is_buffer,
            "saved": self.is_saved,
        }


def list_weights(model: torch.nn.Module, dtype: torch.dtype) -> list[Weight]:
    """Parameters and buffers, each once, with the dtype that it has in a model of `dtype`."""
    kept = _kept_in_float32(model, dtype)
    # Hugging Face's loaders leave derived tables, such as rotary frequencies, as the model made them.
    casts_unsaved = not hasattr(model, "from_pretrained")
    weights: dict[int, Weight] = {}
    for path, module in model.named_modules(remove_duplicate=False):
        for leaf, tensor in (*module._parameters.items(), *module._buffers.items()):
            if tensor is None:
                continue
            name = f"{path}.{leaf}" if path else leaf
            is_saved = leaf not in module._non_persistent_buffers_set
            wanted = tensor.dtype
            # Eight-bit floats are a quantised model's own business.
            if tensor.is_floating_point() and tensor.dtype.itemsize > 1 and (is_saved or casts_unsaved):
                wanted = torch.float32 if any(f".{part}." in f".{name}." for part in kept) else dtype
            weight = Weight(tensor, [], leaf in module._buffers, is_saved, wanted)
            weights.setdefault(id(tensor), weight).names.append(name)
    return list(weights.values())


def fetch_weights(channel: Channel, weights: list[Weight], indices: list[int]) -> Iterator[torch.Tensor]:
    """The rank's values for these weights, in turn. Small ones are asked for together."""
    groups: list[list[int]] = []
    elements = 0
    for index in indices:
        size = weights[index].tensor.numel()
        if not groups or elements + size > _ELEMENTS_AT_A_TIME:
            groups.append([])
            elements = 0
        groups[-1].append(index)
        elements += size
    for group in groups:
        channel.send({"kind": "fetch", "indices": group})
        yield from [received_tensor(channel.receive()) for _ in group]


def settle_weights(
    weights: list[Weight],
    fetch: Callable[[int], torch.Tensor | None],
    precision: Precision,
    device: torch.device,
) -> None:
    """Gives each weight its values, dtype and device. One that `fetch` has nothing for keeps its values."""
    for index, weight in enumerate(weights):
        given = fetch(index)
        values = weight.tensor.detach() if given is None else given
        values = precision.widen(values.to(device, weight.dtype, copy=given is not None))
        # The tensor stays the same object, so ties hold.
        if weight.tensor.is_meta:
            same_kind = values if weight.is_buffer else torch.nn.Parameter(values, requires_grad=False)
            torch.utils.swap_tensors(weight.tensor, same_kind)
        else:
            weight.tensor.data = values


def _kept_in_float32(model: torch.nn.Module, dtype: torch.dtype) -> list[str]:
    always, in_float16 = "_keep_in_fp32_modules_strict", "_keep_in_fp32_modules"
    # transformers has both lists, and applies the plain one to float16 alone; diffusers has only that one.
    lists = [always] if hasattr(model, always) and dtype != torch.float16 else [always, in_float16]
    found = [getattr(model, name, None) or [] for name in lists]
    return [part for parts in found for part in ([parts] if isinstance(parts, str) else parts)]
