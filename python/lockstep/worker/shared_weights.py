"""Maps the weights that the ranks of a host share. pyworker/shared_weights.h is the other end."""

import functools
import math
import mmap
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

from .channel import Channel
from .tensors import dtype_named, is_plain_cpu
from .user_code import is_user_code

# A smaller model copies its weights, and its oracle widens all of them at once.
LARGE_MODEL_BYTES = 256 << 20
# From this size on, a weight starts on a page of its own.
_LARGE_WEIGHT_BYTES = 65536


class SharedWeights:
    def __init__(self, channel: Channel, supplied: list[int]) -> None:
        """`supplied` are the indices of the weights that the rank has values for."""
        self._entries = {}
        self.is_large = False
        if not supplied:
            return
        message = channel.ask({"kind": "fetch"})
        assert message.descriptor is not None
        self._entries = dict(zip(supplied, message.body["weights"], strict=True))
        try:
            # Private, so that a model which changes a weight changes only its own pages.
            self._memory = mmap.mmap(message.descriptor, 0, access=mmap.ACCESS_COPY)
        finally:
            os.close(message.descriptor)
        self.is_large = len(self._memory) > LARGE_MODEL_BYTES

    def __contains__(self, index: int) -> bool:
        return index in self._entries

    def read(self, index: int) -> torch.Tensor:
        """A large model gets a view, whose pages count as this process's memory only while it lives."""
        entry = self._entries[index]
        dtype, shape, offset = dtype_named(entry["dtype"]), entry["shape"], entry["offset"]
        size = math.prod(shape) * dtype.itemsize
        if size == 0:
            return torch.empty(shape, dtype=dtype, device="cpu")
        bytes_ = memoryview(self._memory)[offset : offset + size]
        values = torch.frombuffer(bytes_, dtype=dtype).view(shape)
        if size < _LARGE_WEIGHT_BYTES or not self.is_large:
            return values.clone()
        weakref.finalize(
            bytes_, self._memory.madvise, mmap.MADV_DONTNEED, offset, size - size % mmap.PAGESIZE
        )
        return values


def allow_resizing(model: torch.nn.Module) -> None:
    """A mapped weight cannot be resized, as offloading does. Code that may do that gets a copy of its own."""
    storage_of = torch.Tensor.untyped_storage
    copies: weakref.WeakKeyDictionary[torch.UntypedStorage, torch.UntypedStorage] = (
        weakref.WeakKeyDictionary()
    )

    def unshare(tensor: torch.Tensor) -> None:
        storage = storage_of(tensor)
        if storage.resizable():
            return
        weights = [each for each in (*model.parameters(), *model.buffers()) if is_plain_cpu(each)]
        if holders := [each for each in weights if storage_of(each) is storage]:
            copies[storage] = storage.clone()
        for each in [*holders, tensor] if storage in copies else ():
            place = (each.storage_offset(), each.shape, each.stride())
            each.data = torch.empty(0, dtype=each.dtype, device="cpu").set_(copies[storage], *place)

    def unsharing(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(tensor: torch.Tensor, *arguments: Any, **named: Any) -> Any:
            if is_plain_cpu(tensor) and is_user_code(sys._getframe(1).f_code.co_filename):
                unshare(tensor)
            return method(tensor, *arguments, **named)

        return call

    for name in ("untyped_storage", "storage", "_typed_storage", "resize_", "resize_as_"):
        mock.patch.object(torch.Tensor, name, unsharing(getattr(torch.Tensor, name))).start()
