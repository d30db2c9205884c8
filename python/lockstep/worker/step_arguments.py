"""Names the tensors among a step's arguments, and gives them other values for the time of one call."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def named_arguments(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """In the order of the signature, so that the first tensor does not depend on how it is passed."""
    # The class's, because a library's hook replaces the instance's with one that takes anything.
    parameters = list(inspect.signature(type(module).forward).parameters.values())[1:]
    names = [each.name for each in parameters if each.kind in _POSITIONAL][: len(args)]
    names += [f"arg{index}" for index in range(len(names), len(args))]
    declared = {each.name: kwargs[each.name] for each in parameters if each.name in kwargs}
    return dict(zip(names, args, strict=True)) | declared | kwargs


def tensors_among(value: object, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        if value.layout == torch.strided and not (value.is_meta or value.is_nested):
            yield name, value
    elif isinstance(value, dict | tuple | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from tensors_among(item, f"{name}.{key}" if name else str(key))


class Replacement:
    """Writes into the caller's own tensor.

    A copy would have another identity, address and strides, and would so hide faults that depend on those,
    such as a cache that is keyed by `id()`, or a kernel that assumes a contiguous input.
    """

    def __init__(self, tensor: torch.Tensor, values: torch.Tensor) -> None:
        # An expanded tensor can only be written once along each such axis.
        once = tuple(slice(1 if stride == 0 else None) for stride in tensor.stride())
        self._tensor = tensor.data[once]
        self._before = self._tensor.clone()
        self._written = values[once].to(self._tensor, copy=True)
        self._write(self._written)

    def undo(self) -> None:
        """Keeps what the module has written, as into a preallocated cache."""
        self._write(self._before.where(self._tensor == self._written, self._tensor))

    def _write(self, values: torch.Tensor) -> None:
        with torch.inference_mode(self._tensor.is_inference()):
            self._tensor.copy_(values)
