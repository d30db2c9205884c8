"""System calls that Python lacks, at least as conda builds it."""

import ctypes
import os
import signal

_LIBC = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC = 1
_PR_SET_PDEATHSIG = 1


def anonymous_file(name: str) -> int:
    """Shared memory that vanishes with the last process that holds it."""
    descriptor: int = _LIBC.memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def die_with_parent() -> None:
    _LIBC.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
