"""Linux system calls that Python lacks, at least in conda's build."""

import contextlib
import ctypes
import os
import signal
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC = 1
_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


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


def keep_freed_memory() -> None:
    """glibc returns a freed activation to the system, and the page faults of the next cost more than its maths."""
    if not any(name.startswith("MALLOC_") for name in os.environ):
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
