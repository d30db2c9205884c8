"""Maps the weights that the ranks of a host share. pyworker/shared_weights.h is the other end."""

import math
import mmap
import os
import weakref
from typing import Any
from unittest import mock

import torch

from .channel import Channel
from .tensors import dtype_named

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
    """Engines like FSDP free a weight by resizing its storage. A mapped weight is copied for that."""
    resize = torch.UntypedStorage.resize_
    copies: weakref.WeakKeyDictionary[Any, torch.UntypedStorage] = weakref.WeakKeyDictionary()

    def resize_(storage: torch.UntypedStorage, size: int) -> Any:
        for tensor in (
            () if storage.resizable() or storage in copies else (*model.parameters(), *model.buffers())
        ):
            if tensor.untyped_storage() is storage:
                tensor.data = tensor.data.clone()
                copies[storage] = tensor.untyped_storage()
        return resize(copies.get(storage, storage), size)

    mock.patch.object(torch.UntypedStorage, "resize_", resize_).start()
