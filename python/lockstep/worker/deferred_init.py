"""Builds a large model without initialising the weights that lockstep is about to replace.

Memory that is never written takes neither time nor space. The `meta` device would break a constructor that
reads its weights, so the tensors are real, and a skipped initialisation runs as soon as anything reads it.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .shared_weights import LARGE_MODEL_BYTES
from .tensors import tensors_in

_MIN_ELEMENTS = 1 << 16
_RANDOM_FILLS = {"uniform_", "normal_", "kaiming_uniform_"}
_IN_PLACE = _RANDOM_FILLS | {"erfinv_", "mul_", "div_", "add_", "clamp_", "zero_", "fill_", "constant_"}
# These read no values. `__get__` is any property, such as `shape` or `data`.
NO_READS = {
    "size",
    "dim",
    "numel",
    "stride",
    "element_size",
    "is_floating_point",
    "is_complex",
    "is_contiguous",
}
NO_READS |= {"requires_grad_", "__len__", "__hash__"}
_VIEWS = {"__get__", "detach", "t"}


@dataclass
class _Skipped:
    storage: weakref.ref[torch.UntypedStorage]
    # Each takes the storage.
    calls: list[Callable[[torch.UntypedStorage], object]] = field(default_factory=list)


class DeferredInit(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._filled_bytes = 0
        # By the id of the storage, in the order of their first call.
        self._skipped: dict[int, _Skipped] = {}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        is_row = name == "__getitem__" and isinstance(args[1], int)
        if (not self._skipped and name not in _RANDOM_FILLS) or name in NO_READS or name in _VIEWS or is_row:
            return func(*args, **kwargs)
        tensors = list(tensors_in((*args, *kwargs.values())))
        # A generator of the user's may fill other tensors too, which must get the same values.
        may_skip = name in _IN_PLACE and len(tensors) == 1 and kwargs.get("generator") is None
        if may_skip and _is_plain(tensors[0]) and self._skip(func, tensors[0], args, kwargs):
            return tensors[0]
        for tensor in filter(_is_plain, tensors if self._skipped else ()):
            self._run_skipped(id(tensor.untyped_storage()))
        return func(*args, **kwargs)

    def finish(self) -> None:
        """Call it once the supplied weights are in place. Initialises what is still in use."""
        for key in list(self._skipped):
            self._run_skipped(key)

    def _skip(
        self, func: Callable[..., Any], tensor: torch.Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> bool:
        storage = tensor.untyped_storage()
        skipped = self._skipped.get(id(storage))
        if skipped is None or skipped.storage() is not storage:
            if func.__name__ not in _RANDOM_FILLS:
                return False
            self._filled_bytes += tensor.nbytes
            if self._filled_bytes <= LARGE_MODEL_BYTES or tensor.numel() < _MIN_ELEMENTS:
                return False
            skipped = self._skipped[id(storage)] = _Skipped(weakref.ref(storage))
        # The call must not keep the tensor alive, or finish() would take it to be in use.
        dtype, place = tensor.dtype, (tensor.storage_offset(), tensor.shape, tensor.stride())
        given = [... if each is tensor else each for each in args]
        named = {key: ... if each is tensor else each for key, each in kwargs.items()}

        def call(storage: torch.UntypedStorage) -> None:
            again = torch.empty(0, dtype=dtype, device="cpu").set_(storage, *place)
            func(
                *(again if each is ... else each for each in given),
                **{key: again if each is ... else each for key, each in named.items()},
            )

        skipped.calls.append(call)
        return True

    def _run_skipped(self, key: int) -> None:
        skipped = self._skipped.pop(key, None)
        if skipped and (storage := skipped.storage()) is not None:
            for call in skipped.calls:
                call(storage)


def _is_plain(tensor: torch.Tensor) -> bool:
    is_plain_type = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return is_plain_type and tensor.is_cpu and tensor.layout == torch.strided and not tensor.is_nested
