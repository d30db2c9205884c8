"""`lockstep.record` and `lockstep.tap`, for engines that lockstep cannot start. See docs/recordings.md."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import torch

from .script.calls import listeners
from .script.recorder import Recorder

Value = TypeVar("Value")


@contextlib.contextmanager
def record(
    model: object,
    folder: str | os.PathLike[str],
    *,
    modules: str | Iterable[str] | None = None,
    calls: int | Iterable[int] | None = None,
    jitter: bool = False,
) -> Iterator[None]:
    """Writes the results of `model` and its modules to `folder`, for `lockstep compare`.

    Use it on every rank. `model` may also be a list, a dict or a pipeline of models. `modules` are globs of
    the modules to record, and `calls` are the model's calls to record, counted from 1. With `jitter`, a
    rounding error is added to every module's result: that recording measures the noise of the reference.
    """
    globs = None if modules is None else [modules] if isinstance(modules, str) else list(modules)
    chosen = None if calls is None else {calls} if isinstance(calls, int) else set(calls)
    if chosen is not None and min(chosen, default=0) < 1:
        raise ValueError(f"`calls` takes call numbers, which start at 1, not {calls}")
    recorder = Recorder(model, Path(folder), globs, chosen, jitter)
    try:
        recorder.start()
        yield
    except BaseException as error:
        recorder.finish(error)
        raise
    recorder.finish(None)


def tap(name: str, value: Value) -> Value:
    """Adds a tap that is compared by position, and returns `value`. It does nothing outside lockstep."""
    if not name or not isinstance(name, str) or any(sign in name for sign in "#[]"):
        raise ValueError(f"the name of a tap must be text without '#', '[' or ']', not {name!r}")
    if listeners():
        # Compiled code must leave its graph here, or the tap would be lost.
        send = torch.compiler.disable(_send_tap) if torch.compiler.is_compiling() else _send_tap
        send(name, value)
    return value


def _send_tap(name: str, value: object) -> None:
    for listener in listeners():
        listener.tap(name, value)
