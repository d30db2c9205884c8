"""System calls that Python lacks, at least as conda builds it."""

import contextlib
import ctypes
import os
import signal
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC = 1
_PR_SET_PDEATHSIG = 1


def anonymous_file(name: str) -> int:
    """Shared memory that vanishes with the last process that holds it."""
    descriptor: int = _LIBC.memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def remove_openmp_mark(process: int) -> None:
    """LLVM's and Intel's OpenMP mark a process with a file, which stays if the process is killed."""
    with contextlib.suppress(OSError):
        Path(f"/dev/shm/__KMP_REGISTERED_LIB_{process}_{os.getuid()}").unlink()


def die_with_parent() -> None:
    _LIBC.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
