"""Builds a forward's keyword arguments, from the rank's tensors or from the case's inputs function."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .channel import Json
from .failure import UsageError
from .globs import glob_pattern
from .replace import with_tensors
from .tensors import tensors_in
from .weights import Precision


def unpack_inputs(described: list[Json], fetch: Callable[[int], torch.Tensor]) -> dict[str, Any]:
    def value_of(entry: Json) -> Any:
        if "tensor" in entry:
            return fetch(entry["tensor"])
        return [value_of(item) for item in entry["list"]] if "list" in entry else entry["plain"]

    inputs: dict[str, Any] = {}
    for entry in described:
        *outer, leaf = entry["name"].split(".")
        parent = inputs
        for name in outer:
            parent = parent.setdefault(name, {})
        parent[leaf] = value_of(entry)
    return inputs


def named_tensors(value: object, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Yields each tensor with the name that a case's `inputs` would give it."""
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from named_tensors(item, f"{name}.{key}" if name else str(key))
    elif isinstance(value, tuple | list):
        for index, item in enumerate(value):
            yield from named_tensors(item, f"{name}[{index}]")


def _scaled(inputs: dict[str, Any], scale: Json) -> dict[str, Any]:
    """Applies `stress.input_scale`, by the rule in runner/spec/inputs/input_scale.h."""

    def is_activation(name: str, tensor: torch.Tensor) -> bool:
        words = re.sub(r"[.\[\]]", "_", f"_{name.lower()}_")
        is_excepted = any(glob_pattern(glob).fullmatch(words) for glob in scale["except"])
        return tensor.is_floating_point() and tensor.dim() >= 2 and not is_excepted

    products = {
        id(tensor): (tensor.detach().double() * scale["factor"])
        .to(tensor.dtype)
        .requires_grad_(tensor.requires_grad)
        for name, tensor in named_tensors(inputs)
        if is_activation(name, tensor)
    }
    return dict(with_tensors(inputs, (products.get(id(each), each) for each in tensors_in(inputs))))


class InputFunction:
    def __init__(
        self,
        function: Callable[..., Any],
        seed: int,
        precision: Precision,
        device: torch.device,
        is_reference_on_cpu: bool,
        scale: Json | None = None,
    ) -> None:
        self._scale = scale
        self._function = function
        self._seed = seed
        self._precision = precision
        self._device = device
        self._takes_cpu_values = is_reference_on_cpu and device.type != "cpu"

    def make(self, samples: list[int], seed: int | None = None) -> dict[str, Any]:
        """`seed` replaces the combination's, for a warm-up request."""
        seed = self._seed if seed is None else seed
        inputs = self._call(samples, seed)
        if len(samples) > 1:
            self._check_batch(samples, seed, dict(named_tensors(inputs)))
        if self._scale and self._scale["factor"] != 1:
            inputs = _scaled(inputs, self._scale)
        widened: dict[str, Any] = tree_map_only(torch.Tensor, self._precision.widen, inputs)
        return widened

    def sample_axes(self, sample: int) -> dict[str, int | None]:
        """By name: the axis of a tensor's samples, or None if they share it. Other tensors are absent."""
        one, two = (dict(named_tensors(self._call([sample] * count, self._seed))) for count in (1, 2))
        axes: dict[str, int | None] = {}
        for name in one.keys() & two.keys():
            alone, both = one[name].shape, two[name].shape
            grown = [
                axis for axis in range(len(alone)) if len(both) != len(alone) or both[axis] != alone[axis]
            ]
            if both == alone or (len(grown) == 1 and (alone[grown[0]], both[grown[0]]) == (1, 2)):
                axes[name] = grown[0] if grown else None
        return axes

    def _call(self, samples: list[int], seed: int) -> dict[str, Any]:
        inputs = self._call_on(self._device, samples, seed)
        if not self._takes_cpu_values:
            return inputs
        # A GPU draws other random numbers from the same seed. The first call says where each tensor goes.
        devices = (each.device for each in tensors_in(inputs))
        on_cpu = self._call_on(torch.device("cpu"), samples, seed)
        return dict(with_tensors(on_cpu, (each.to(next(devices)) for each in tensors_in(on_cpu))))

    def _call_on(self, device: torch.device, samples: list[int], seed: int) -> dict[str, Any]:
        with torch.random.fork_rng([self._device] if self._device.type == "cuda" else []):
            torch.manual_seed(seed)
            inputs = self._function(list(samples), seed, self._precision.rounded, device)
        if not isinstance(inputs, Mapping):
            raise UsageError(
                f"the inputs function returned a {type(inputs).__name__}, not a mapping of arguments"
            )
        return dict(inputs)

    def _check_batch(self, samples: list[int], seed: int, batch: dict[str, torch.Tensor]) -> None:
        """Rejects inputs that depend on the batch, because they would look like a bug in the model."""
        for row, sample in enumerate(samples):
            alone = dict(named_tensors(self._call([sample], seed)))
            if {k: v.shape for k, v in alone.items()} == {k: v.shape for k, v in batch.items()}:
                raise UsageError(
                    f"the inputs function gives the same shapes for {len(samples)} samples as for one"
                )
            for name, own in alone.items():
                whole = batch.get(name)
                if whole is None or own.shape[:1] != (1,) or whole.shape != (len(samples), *own.shape[1:]):
                    continue
                if not torch.allclose(whole[row], own[0], rtol=0, atol=0, equal_nan=True):
                    raise UsageError(
                        f"the inputs function gives sample {sample} another '{name}' in a batch than alone; "
                        "its values must depend only on the seed and the sample"
                    )
