"""Turns an exception into an error reply: a one-line reason and a typed cause. The log gets the traceback."""

import errno
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from .channel import Json
from .user_code import is_user_code

# The names of FailureCause in runner/base/core/failure_cause.h.
Cause = Literal["other", "rejected_inputs", "host_memory", "gpu_memory", "disk_full"]

_MAX_MESSAGE_LENGTH = 600
_HINT = "_lockstep_hint"
_PACKAGE_FOLDER = Path(__file__).parents[1]

# The types with which a forward rejects its inputs. torch raises a plain RuntimeError for a shape mismatch.
# Subclasses do not count: they mean something else, such as a device or network error.
_INPUT_ERRORS = (ValueError, AssertionError, IndexError, NotImplementedError, RuntimeError)

_NOT_DETERMINISTIC = "does not have a deterministic implementation"

# torch has no exception types for these errors, so their fixed texts are translated here, and nowhere else.
# The first match wins. No text gives rejected_inputs, so a match can only turn a skip into an error.
_CAUSE_BY_TEXT: dict[Cause, tuple[str, ...]] = {
    "host_memory": ("DefaultCPUAllocator: ", "std::bad_alloc"),
    "gpu_memory": (
        *("CUDA out of memory", "CUDA error: out of memory", "CUDA driver error: out of memory"),
        # Those of Triton, NCCL, and cuBLAS and its siblings.
        *("[CUDA]: out of memory", "'out of memory'", "_ALLOC_FAILED"),
    ),
    "other": (
        *("CUDA", "CUBLAS", "cuDNN", "CUDNN", "cuFFT", "CUSOLVER", "cusolver", "Triton", "HIP error"),
        *("NCCL", "/gloo/", "INTERNAL ASSERT FAILED", "[enforce fail at", "No space left on device"),
        *("to be on the same device", _NOT_DETERMINISTIC),
    ),
}


class UsageError(Exception):
    """An error in the case or in the user's code that the worker detected. Only its message is reported."""


def call_forward(forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls the model's forward. This frame marks the place in a traceback where the forward begins."""
    return forward(*args, **kwargs)


def add_hint(error: BaseException, hint: str) -> None:
    """Adds advice to the error's reason, and leaves its type and cause."""
    vars(error)[_HINT] = hint


def report(error: BaseException) -> Json:
    traceback.print_exception(error)
    return {"kind": "error", "reason": " ".join(_reason(error).split()), "cause": _cause(error)}


def _cause(error: BaseException) -> Cause:
    if isinstance(error, UsageError):
        return "other"
    if isinstance(error, MemoryError):
        return "host_memory"
    if isinstance(error, _loaded_type("torch", "OutOfMemoryError")):
        return "gpu_memory"
    message = str(error)
    # torch.compile passes on the system's error, or the C++ compiler's, only as text.
    is_from_system = isinstance(error, OSError) or type(error).__module__.startswith("torch.")
    if is_from_system and any(os.strerror(code) in message for code in (errno.ENOSPC, errno.EDQUOT)):
        return "disk_full"
    for cause, texts in _CAUSE_BY_TEXT.items():
        if any(text in message for text in texts):
            return cause
    is_input_error = type(error) in (*_INPUT_ERRORS, *_loaded_type("einops", "EinopsError"))
    return "rejected_inputs" if is_input_error and _raised_by_forward(error) else "other"


def _loaded_type(module: str, name: str) -> tuple[type, ...]:
    """Returns a tuple with the type, or an empty one if its module is not imported."""
    found = getattr(sys.modules.get(module), name, None)
    return (found,) if isinstance(found, type) else ()


def _raised_by_forward(error: BaseException) -> bool:
    """False outside the forward, and also for lockstep's own code inside it, such as a tap's hook."""
    stack = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    ours = [code for code in stack if Path(code.co_filename).is_relative_to(_PACKAGE_FOLDER)]
    return ours[-1:] == [call_forward.__code__]


def _reason(error: BaseException) -> str:
    if isinstance(error, UsageError):
        return str(error)
    message = f"{type(error).__name__}: {str(error)[:_MAX_MESSAGE_LENGTH]}"
    if isinstance(error, ModuleNotFoundError):
        message += f" in {sys.executable}"
    if _NOT_DETERMINISTIC in message:
        # torch's own advice names a switch that the user did not set.
        message = f"{message.partition(', but')[0]}; try `numerics: {{deterministic: false}}`"
    if hint := vars(error).get(_HINT):
        message += f"; {hint}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_user_code(frame.filename)]
    places = [f"{Path(each.filename).name}:{each.lineno} in {each.name}: {each.line}" for each in frames[-2:]]
    return " | ".join([message, *reversed(places)])
