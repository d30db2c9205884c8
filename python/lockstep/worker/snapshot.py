"""Copies of tensors in a temporary file, so that keeping a model's weights takes no memory."""

import mmap
import os
import tempfile
from collections.abc import Hashable

import torch


class Snapshot:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - It lives as long as the worker.
        self._size = 0
        self._saved: dict[Hashable, tuple[int, torch.dtype, torch.Size]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._saved

    def save(self, key: Hashable, tensor: torch.Tensor) -> None:
        pages = 1 + tensor.numel() * tensor.dtype.itemsize // mmap.ALLOCATIONGRANULARITY
        # A full disk is an error here. A write to mapped memory would only get a signal.
        os.posix_fallocate(self._file.fileno(), self._size, pages * mmap.ALLOCATIONGRANULARITY)
        self._saved[key] = (self._size, tensor.dtype, tensor.shape)
        self._size += pages * mmap.ALLOCATIONGRANULARITY
        self.read(key).copy_(tensor)

    def read(self, key: Hashable) -> torch.Tensor:
        """Returns a view of the file."""
        offset, dtype, shape = self._saved[key]
        if shape.numel() == 0:
            return torch.empty(shape, dtype=dtype, device="cpu")
        memory = mmap.mmap(self._file.fileno(), shape.numel() * dtype.itemsize, offset=offset)
        return torch.frombuffer(memory, dtype=dtype).view(shape)
