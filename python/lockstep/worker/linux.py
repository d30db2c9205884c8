"""Linux system calls that Python lacks, at least in conda's build."""

import contextlib
import ctypes
import functools
import mmap
import os
import signal
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC = 1
_PR_SET_PDEATHSIG = 1
_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3
_MADV_HUGEPAGE = 14


def anonymous_file(name: str) -> int:
    """Creates shared memory that is freed when its last descriptor is closed."""
    descriptor: int = _LIBC.memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def remove_openmp_registration(process: int) -> None:
    """LLVM's and Intel's OpenMP register a process in a file, which is left behind if it is killed."""
    with contextlib.suppress(OSError):
        Path(f"/dev/shm/__KMP_REGISTERED_LIB_{process}_{os.getuid()}").unlink()


def die_with_parent() -> None:
    _LIBC.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


@functools.cache
def keep_freed_memory() -> None:
    """Spares the page faults of new activations, which can cost more than computing them.

    glibc would return each freed one to the system. Its heap now keeps some room, in huge pages.
    """
    if any(name.startswith("MALLOC_") for name in os.environ):
        return
    largest_block, room = 32 << 20, 256 << 20
    _LIBC.mallopt(_M_MMAP_THRESHOLD, largest_block)
    _LIBC.mallopt(_M_TOP_PAD, room)
    _LIBC.malloc.restype = ctypes.c_void_p
    # This grows the heap, and so shows where the room is.
    if block := _LIBC.malloc(largest_block // 2):
        _LIBC.madvise(ctypes.c_void_p(block - block % mmap.PAGESIZE), ctypes.c_size_t(room), _MADV_HUGEPAGE)
        _LIBC.free(ctypes.c_void_p(block))
