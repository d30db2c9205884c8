"""Widens the weights of a large oracle as its operators use them, so that it never holds all of them wide.

In between, a weight has the wide dtype and its own shape, but all its elements are one NaN. So code that
reads it unseen makes the oracle unusable, and never too lenient.
"""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .deferred_init import NO_READS
from .tensors import tensors_in

# The share of the rounded weights' size that the wide ones may take.
_WIDE_SHARE = 1 / 16
_METADATA = {"dtype", "device", "shape", "ndim", "is_cuda", "is_cpu", "is_meta", "layout", "requires_grad"}


@dataclass
class _Weight:
    tensor: torch.Tensor
    rounded: torch.Tensor
    # The tensor's version when it was last widened.
    version: int = 0

    def release(self, dtype: torch.dtype) -> None:
        self.tensor.data = self.rounded.new_full((), torch.nan, dtype=dtype).expand(self.rounded.shape)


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
        """A module may pass its own weights to a C++ extension, or run in another thread."""
        for module in model.modules():
            if own := [each for each in module.parameters(recurse=False) if id(each) in self._weights]:
                module.register_forward_pre_hook(lambda *_, own=own: self._widen(own), prepend=True)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = getattr(func, "__name__", "")
        attribute = getattr(getattr(func, "__self__", None), "__name__", "") if name == "__get__" else ""
        if name not in NO_READS and attribute not in _METADATA:
            self._widen(tensors_in((args, kwargs or {})))
            if attribute == "data" or name == "__set__":
                # A change through `data` leaves no trace, so this weight stays wide.
                self._weights.pop(id(args[0]), None)
                self._wide.pop(id(args[0]), None)
        return func(*args, **(kwargs or {}))

    def _widen(self, tensors: Iterable[torch.Tensor]) -> None:
        used = {id(each): self._weights[id(each)] for each in tensors if id(each) in self._weights}
        if not used:
            return
        with self._lock, torch._C.DisableTorchFunction():
            narrow = [each for key, each in used.items() if self._wide.pop(key, None) is None]
            self._make_room(sum(each.tensor.nbytes for each in used.values()))
            for weight in narrow:
                weight.tensor.data = weight.rounded.to(self._dtype)
                weight.version = weight.tensor._version
            self._wide |= used

    def _make_room(self, needed: int) -> None:
        needed += sum(each.tensor.nbytes for each in self._wide.values())
        while self._wide and needed > self._budget:
            key = next(iter(self._wide))
            weight = self._wide.pop(key)
            needed -= weight.tensor.nbytes
            if weight.tensor._version == weight.version:
                weight.release(self._dtype)
            else:
                del self._weights[key]
