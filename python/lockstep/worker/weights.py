"""Lists a model's weights, fills them with the rank's values, and casts them."""

from dataclasses import dataclass

import torch

from .channel import Json
from .deferred_init import DeferredInit
from .pipeline import Pipeline
from .shared_weights import SharedWeights
from .tensors import dtype_name
from .wide_weights import WidenOnUse

_NAMES = "_lockstep_names"


@dataclass(frozen=True)
class Precision:
    rounded: torch.dtype
    # The dtype that an oracle computes in; None for any other run.
    wide: torch.dtype | None

    def is_narrow(self, tensor: torch.Tensor) -> bool:
        return (
            self.wide is not None
            and tensor.is_floating_point()
            and tensor.dtype.itemsize < self.wide.itemsize
        )

    def widen(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.wide) if self.is_narrow(tensor) else tensor


@dataclass
class Weight:
    tensor: torch.Tensor
    # A tied weight has several names.
    names: list[str]
    is_buffer: bool
    # False for a non-persistent buffer, which checkpoints leave out.
    is_saved: bool
    dtype: torch.dtype
    # The module whose result it shapes.
    owner: object

    def describe(self) -> Json:
        shape, dtype = list(self.tensor.shape), dtype_name(self.dtype)
        return {
            "names": self.names,
            "shape": shape,
            "dtype": dtype,
            "buffer": self.is_buffer,
            "saved": self.is_saved,
            "convolution": _is_convolution(self.owner),
            "output_axis": _output_axis(self.owner, len(shape)),
            "channel_axis": _channel_axis(self.owner),
        }


def mark_names(weights: list[Weight]) -> None:
    """Lets parameters keep their names if a patch or `parallelize` wraps or moves their modules."""
    # A weak reference would stop `swap_tensors`, and a strong one keep a parameter that was sharded.
    for weight in weights:
        vars(weight.tensor)[_NAMES] = weight.names


def marked_names(parameter: torch.Tensor) -> list[str]:
    return list(vars(parameter).get(_NAMES, []))


def list_weights(model: torch.nn.Module, dtype: torch.dtype) -> list[Weight]:
    """Lists each parameter and buffer once, with the dtype that it has in a model of `dtype`."""
    weights: dict[int, Weight] = {}
    # A pipeline loads each component by that component's own rules.
    for prefix, part in model.components().items() if isinstance(model, Pipeline) else [("", model)]:
        _add_weights(part, prefix, dtype, weights)
    return list(weights.values())


def _add_weights(model: torch.nn.Module, prefix: str, dtype: torch.dtype, weights: dict[int, Weight]) -> None:
    kept = _kept_in_float32(model, dtype)
    # Hugging Face's loaders leave derived tables, such as rotary frequencies, as the model made them.
    casts_unsaved = not hasattr(model, "from_pretrained")
    modules = dict(model.named_modules(remove_duplicate=False))
    for path, module in modules.items():
        # A parametrization, such as weight norm, keeps its module's weight in a submodule.
        owner = modules.get(f".{path}".partition(".parametrizations.")[0][1:])
        for leaf, tensor in (*module._parameters.items(), *module._buffers.items()):
            if tensor is None:
                continue
            name = f"{path}.{leaf}" if path else leaf
            is_saved = leaf not in module._non_persistent_buffers_set
            wanted = tensor.dtype
            # A quantised model's 8-bit floats are never cast.
            if tensor.is_floating_point() and tensor.dtype.itemsize > 1 and (is_saved or casts_unsaved):
                wanted = torch.float32 if any(f".{part}." in f".{name}." for part in kept) else dtype
            weight = Weight(tensor, [], leaf in module._buffers, is_saved, wanted, owner)
            weights.setdefault(id(tensor), weight).names.append(f"{prefix}.{name}" if prefix else name)


def assign_weights(
    weights: list[Weight],
    shared: SharedWeights,
    precision: Precision,
    device: torch.device,
    scale: float,
    deferred: DeferredInit,
    on_use: WidenOnUse | None,
) -> None:
    """Sets each weight's values, dtype and device. One that is not `shared` keeps its values.

    `scale` multiplies the parameters. Buffers hold tables, and 8-bit floats have no range left.
    """

    def assign(weight: Weight, values: torch.Tensor, may_widen_on_use: bool) -> None:
        is_plain_float = weight.dtype.is_floating_point and weight.dtype.itemsize > 1
        factor = 1 if weight.is_buffer or not is_plain_float else scale
        values = values.to(device, weight.dtype)
        values = values if factor == 1 else values * factor
        widens_on_use = may_widen_on_use and is_plain_float and precision.is_narrow(values)
        values = values if widens_on_use else precision.widen(values)
        # Keep the tensor object, so that tied weights stay tied.
        if weight.tensor.is_meta:
            is_trained = weight.tensor.requires_grad
            same_kind = values if weight.is_buffer else torch.nn.Parameter(values, is_trained)
            torch.utils.swap_tensors(weight.tensor, same_kind)
        else:
            weight.tensor.data = values
        if widens_on_use and on_use:
            on_use.add(weight.tensor)

    for index, weight in enumerate(weights):
        if index in shared:
            is_matrix = type(weight.tensor) is torch.nn.Parameter and weight.tensor.ndim > 1
            assign(weight, shared.read(index), on_use is not None and is_matrix)
    deferred.finish()
    for index, weight in enumerate(weights):
        if index not in shared:
            assign(weight, weight.tensor.detach(), False)


def _is_convolution(module: object) -> bool:
    """True if the module sums over all axes of its weight but the first, as a bilinear layer also does."""
    return hasattr(module, "kernel_size") or isinstance(module, torch.nn.Bilinear)


def _output_axis(module: object, axes: int) -> int:
    """The axis of the output channels in a weight with that many axes."""
    # GPT-2's linears, which have `nf`, keep their weight as [in, out].
    is_transposed = getattr(module, "transposed", False) is True or hasattr(module, "nf")
    is_stack = axes == 3 and not _is_convolution(module)
    return int(axes > 1 and (is_transposed or is_stack or isinstance(module, torch.nn.Embedding)))


def _channel_axis(module: object) -> int:
    """The axis of the output channels in a module's result."""
    if isinstance(kernel := getattr(module, "kernel_size", None), tuple):
        return -1 - len(kernel)
    return 1 if hasattr(module, "num_features") or isinstance(module, torch.nn.GroupNorm) else -1


def _kept_in_float32(model: torch.nn.Module, dtype: torch.dtype) -> list[str]:
    always, in_float16 = "_keep_in_fp32_modules_strict", "_keep_in_fp32_modules"
    # transformers has both lists, and applies the plain one to float16 alone; diffusers has only that one.
    lists = [always] if hasattr(model, always) and dtype != torch.float16 else [always, in_float16]
    found = [getattr(model, name, None) or [] for name in lists]
    return [part for parts in found for part in ([parts] if isinstance(parts, str) else parts)]
