"""Widens the weights of a large oracle as its operators use them, so that it never holds all of them wide.

A weight is widened when it is taken from its module or given to torch, and released when a later module is
called. In between, it has the wide dtype and its own shape, but all its elements are one NaN. So code that
reads it unseen makes the oracle unusable, and never too lenient.
"""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .tensors import tensors_in

# The share of the rounded weights' size that the wide ones may take.
_WIDE_SHARE = 1 / 32
_METADATA = {"dtype", "device", "shape", "ndim", "is_cuda", "is_cpu", "is_meta", "layout", "requires_grad"}
_METADATA |= {
    "size",
    "dim",
    "numel",
    "element_size",
    "is_floating_point",
    "is_complex",
    "__len__",
    "__hash__",
}


@dataclass
class _Weight:
    tensor: torch.Tensor
    rounded: torch.Tensor
    # The tensor's version when it was last widened.
    version: int = 0

    def release(self, dtype: torch.dtype) -> None:
        self.tensor.data = self.rounded.new_full((), torch.nan, dtype=dtype).expand(self.rounded.shape)


class _WatchedParameters(dict[str, Any]):
    """A module's `_parameters`. What is taken from it may go to a C++ extension or a scripted function."""

    widen: Callable[[Iterable[torch.Tensor]], None]

    def __getitem__(self, name: str) -> Any:
        self.widen([parameter := super().__getitem__(name)])
        return parameter


def can_widen_on_use(model: torch.nn.Module) -> bool:
    """Compiled code reads its weights without a call that Python sees."""
    return not any(
        isinstance(module, torch.jit.ScriptModule) or hasattr(module, "_orig_mod")
        for module in model.modules()
    )


class WidenOnUse(TorchFunctionMode):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype
        # By the id of the tensor. The wide ones are in the order of their last use.
        self._weights: dict[int, _Weight] = {}
        self._wide: dict[int, _Weight] = {}
        self._budget = 0.0
        self._lock = threading.RLock()

    def add(self, tensor: torch.Tensor) -> None:
        """Takes a weight that has its rounded values."""
        weight = self._weights[id(tensor)] = _Weight(tensor, tensor.data)
        self._budget += _WIDE_SHARE * tensor.nbytes
        weight.release(self._dtype)

    def hook(self, model: torch.nn.Module) -> None:
        for module in model.modules():
            if any(id(each) in self._weights for each in module.parameters(recurse=False)):
                module._parameters = watched = _WatchedParameters(module._parameters)
                watched.widen = self._widen
                module.register_forward_pre_hook(lambda *_: self._release_oldest(), prepend=True)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(getattr(func, "__self__", None), "__name__", "")
        if name not in _METADATA:
            self._widen(tensors_in((args, kwargs or {})))
            if name in ("data", "__set__"):
                # A change through `data` leaves no trace, so this weight stays wide.
                self._weights.pop(id(args[0]), None)
                self._wide.pop(id(args[0]), None)
        return func(*args, **(kwargs or {}))

    def _widen(self, tensors: Iterable[torch.Tensor]) -> None:
        used = {id(each): self._weights[id(each)] for each in tensors if id(each) in self._weights}
        if not used:
            return
        with self._lock, torch._C.DisableTorchFunction():
            for key, weight in used.items():
                if self._wide.pop(key, None) is None:
                    weight.tensor.data = weight.rounded.to(self._dtype)
                    weight.version = weight.tensor._version
            self._wide |= used

    def _release_oldest(self) -> None:
        with self._lock, torch._C.DisableTorchFunction():
            held = sum(each.tensor.nbytes for each in self._wide.values())
            while held > self._budget:
                key = next(iter(self._wide))
                weight = self._wide.pop(key)
                held -= weight.tensor.nbytes
                if weight.tensor._version == weight.version:
                    weight.release(self._dtype)
                else:
                    del self._weights[key]
