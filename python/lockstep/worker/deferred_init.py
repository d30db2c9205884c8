"""Builds a large model without initialising the weights that lockstep is about to replace.

Memory that is never written takes no space. The `meta` device would break a constructor that reads its
weights, so the tensors are real, and a skipped initialisation runs as soon as anything reads it. The random
generator advances as if nothing were skipped, so every value that survives is the same as without lockstep.
"""

import hashlib
import mmap
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .linux import anonymous_file
from .shared_weights import LARGE_MODEL_BYTES
from .tensors import is_plain_cpu, tensors_in

_MIN_ELEMENTS = 1 << 16
_RANDOM_FILLS = {"uniform_", "normal_", "kaiming_uniform_"}
_IN_PLACE = _RANDOM_FILLS | {"erfinv_", "mul_", "div_", "add_", "clamp_", "zero_", "fill_", "constant_"}
# These read no values. `__get__` is any property, such as `shape` or `data`.
_NO_READS = {
    "size",
    "dim",
    "numel",
    "stride",
    "element_size",
    "is_floating_point",
    "is_complex",
    "is_contiguous",
}
_NO_READS |= {"requires_grad_", "__len__", "__hash__"}
_VIEWS = {"__get__", "detach", "t"}


@dataclass
class _Skipped:
    storage: weakref.ref[torch.UntypedStorage]
    # Each takes the storage.
    calls: list[Callable[[torch.UntypedStorage], object]] = field(default_factory=list)


class _KnownDraws:
    """The generator's state after each draw. The file outlives a session, so later ones need not draw."""

    _FILE = anonymous_file("lockstep-draws")
    _MAX_BYTES = 64 << 20
    _KEY_BYTES = 32

    def __init__(self) -> None:
        size = self._KEY_BYTES + len(torch.get_rng_state())
        records = os.fstat(self._FILE).st_size // size
        self._end = records * size if records * size < self._MAX_BYTES else 0
        os.ftruncate(self._FILE, self._end)
        data = os.pread(self._FILE, self._end, 0)
        self._after = {
            data[at : at + self._KEY_BYTES]: data[at + self._KEY_BYTES : at + size]
            for at in range(0, self._end, size)
        }

    def advance(self, description: str, draw: Callable[[], object]) -> None:
        key = hashlib.sha256(_generator_state() + description.encode()).digest()
        if key in self._after:
            torch.set_rng_state(torch.frombuffer(bytearray(self._after[key]), dtype=torch.uint8))
        else:
            draw()
            self._end += os.pwrite(self._FILE, key + _generator_state(), self._end)


def _generator_state() -> bytes:
    return bytes(torch.get_rng_state().tolist())


class DeferredInit(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._filled_bytes = 0
        self._scratch: mmap.mmap | None = None
        self._draws: _KnownDraws | None = None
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
        if (not self._skipped and name not in _RANDOM_FILLS) or name in _NO_READS or name in _VIEWS or is_row:
            return func(*args, **kwargs)
        tensors = list(tensors_in((*args, *kwargs.values())))
        # A generator of the user's may fill other tensors too, which must get the same values.
        may_skip = name in _IN_PLACE and len(tensors) == 1 and kwargs.get("generator") is None
        if may_skip and is_plain_cpu(tensors[0]) and self._skip(func, tensors[0], args, kwargs):
            return tensors[0]
        for tensor in filter(is_plain_cpu, tensors if self._skipped else ()):
            self._run_skipped(id(tensor.untyped_storage()))
        return func(*args, **kwargs)

    def finish(self) -> None:
        """Call it once the supplied weights are in place. Initialises what is still in use."""
        self._scratch = None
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

        state = torch.get_rng_state()

        def run_on(other: torch.Tensor) -> None:
            func(
                *(other if each is ... else each for each in given),
                **{key: other if each is ... else each for key, each in named.items()},
            )

        def call(storage: torch.UntypedStorage) -> None:
            now = torch.get_rng_state()
            torch.set_rng_state(state)
            run_on(torch.empty(0, dtype=dtype, device="cpu").set_(storage, *place))
            torch.set_rng_state(now)

        if func.__name__ in _RANDOM_FILLS:
            self._draws = self._draws or _KnownDraws()
            self._draws.advance(
                repr((func.__qualname__, dtype, place, given, named)),
                lambda: run_on(self._scratch_like(dtype, *place[1:])),
            )
        skipped.calls.append(call)
        return True

    def _scratch_like(self, dtype: torch.dtype, shape: torch.Size, stride: tuple[int, ...]) -> torch.Tensor:
        """Not from the heap, where the next weight would take over its pages and keep them in memory."""
        size = dtype.itemsize * (
            1 + sum(max(extent - 1, 0) * step for extent, step in zip(shape, stride, strict=True))
        )
        if self._scratch is None or len(self._scratch) < size:
            self._scratch = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        return torch.frombuffer(self._scratch, dtype=dtype, count=size // dtype.itemsize).as_strided(
            shape, stride
        )

    def _run_skipped(self, key: int) -> None:
        skipped = self._skipped.pop(key, None)
        if skipped and (storage := skipped.storage()) is not None:
            for call in skipped.calls:
                call(storage)
