"""Shared memory through which large tensors go to the rank. pyworker/channel.cpp is the other end.

New memory costs several times as much as the copy into it, so buffers are reused. A buffer's first byte is 1
from when it is sent until the rank has finished with it.
"""

import mmap
import os
from dataclasses import dataclass

from .linux import anonymous_file

HEADER_BYTES = 64
# Each takes a file descriptor.
_MAX_BUFFERS = 32
_MAX_IDLE_BYTES = 64 << 20


@dataclass(eq=False)
class Buffer:
    number: int
    memory: mmap.mmap
    # Set until the rank has been sent it.
    descriptor: int | None
    # The numbers of the buffers that were dropped for this one.
    replaces: list[int]


class Buffers:
    def __init__(self) -> None:
        # The least recently used first.
        self._buffers: list[Buffer] = []
        self._count = 0

    def take(self, size: int) -> Buffer:
        needed = HEADER_BYTES + size
        free = [each for each in self._buffers if not each.memory[0]]
        # The latest is the most likely to be in the CPU's cache.
        buffer = next((each for each in reversed(free) if needed <= len(each.memory) <= 2 * needed), None)
        if buffer is None:
            buffer = self._make(needed, self._drop_some(free, needed))
        else:
            self._buffers.remove(buffer)
        self._buffers.append(buffer)
        buffer.memory[0] = 1
        return buffer

    def _drop_some(self, free: list[Buffer], needed: int) -> list[int]:
        dropped = []
        while sum(len(each.memory) for each in free) > _MAX_IDLE_BYTES + 4 * needed:
            dropped.append(free.pop(0))
        if not dropped and len(self._buffers) == _MAX_BUFFERS:
            # One that is in use lives on in the rank's mapping.
            dropped.append((free or self._buffers)[0])
        self._buffers = [each for each in self._buffers if each not in dropped]
        return [each.number for each in dropped]

    def _make(self, size: int, replaces: list[int]) -> Buffer:
        descriptor = anonymous_file("lockstep-tensor")
        os.ftruncate(descriptor, size)
        self._count += 1
        memory = mmap.mmap(descriptor, size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        return Buffer(self._count, memory, descriptor, replaces)
