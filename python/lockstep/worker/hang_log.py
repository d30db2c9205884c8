"""Tells the rank which collectives this process has called, and where it is when a run times out.

The log is a file of JSON lines that the rank owns, so it survives an abort of this process. The other end is
runner/engine/pyworker/hang_log.cpp.
"""

import _thread
import contextlib
import fcntl
import functools
import json
import linecache
import os
import re
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from .channel import Json
from .collective_calls import watch_collectives
from .user_code import is_model_code

# The user's files and lines, innermost first, and the function of torch.distributed that they called.
Place = tuple[tuple[tuple[str, int], ...], str | None]

_KEPT_CALLS = 512
_MAX_FRAMES = 3
# A process that calls a collective within this time is slow, and does not hang.
_WATCHING_SECONDS = 0.4
_TORCH_FOLDER = Path(torch.__file__).parent
_OPERATOR_FILE = str(_TORCH_FOLDER / "_ops.py")


class HangLog:
    def __init__(self) -> None:
        # True while the user's code has nothing to do.
        self.is_idle = False
        self._file = -1
        self._lock = threading.Lock()
        self._calls = 0
        self._numbers: Counter[str] = Counter()
        self._recent: deque[bytes] = deque(maxlen=_KEPT_CALLS)
        self._last_by_sequence: dict[str, bytes] = {}
        self._room = 2 * _KEPT_CALLS
        self._last_place: Place | None = None

    def start(self, request: Json | None) -> None:
        """There is no request under `gate` and `profile`, which time the collectives."""
        if request is None:
            return
        try:
            self._file = os.open(request["file"], os.O_WRONLY | os.O_APPEND)
        except OSError:
            return  # A sandbox may hide the rank's files. The rank then says that it knows nothing.
        self._write({"process": os.getpid()})
        if request["ranks"] > 1:
            watch_collectives(self._on_call)
        # Not a threading.Thread, which code that counts or joins its threads would see.
        _thread.start_new_thread(self._answer_when_asked, ())

    def _write(self, entry: Json) -> bytes:
        line = json.dumps(entry, ensure_ascii=False).encode(errors="replace") + b"\n"
        # A script may close all its descriptors.
        with contextlib.suppress(OSError):
            os.write(self._file, line)
        return line

    def _on_call(self, call: Json) -> None:
        place = _place_of(sys._getframe())
        sequence = call["match"]["sequence"]
        with self._lock:
            self._calls += 1
            self._numbers[sequence] += 1
            self._last_place = place
            line = self._write({"call": {**call, "number": self._numbers[sequence], **_described(place)}})
            self._recent.append(line)
            self._last_by_sequence[sequence] = line
            self._room -= 1
            if self._room == 0:
                self._drop_old_calls()

    def _drop_old_calls(self) -> None:
        """Keeps the last call of each sequence too, so that its count stays known."""
        recent = set(self._recent)
        kept = [*(line for line in self._last_by_sequence.values() if line not in recent), *self._recent]
        self._room = len(kept)
        with contextlib.suppress(OSError):
            os.ftruncate(self._file, 0)
            self._write({"process": os.getpid(), "has_dropped_calls": True})
            os.write(self._file, b"".join(kept))

    def _answer_when_asked(self) -> None:
        """The rank holds the file's lock until the run times out."""
        with contextlib.suppress(OSError):
            fcntl.flock(self._file, fcntl.LOCK_SH)
            calls = self._calls
            time.sleep(_WATCHING_SECONDS)
            with self._lock:
                self._write({"position": {**self._position(), "is_advancing": self._calls > calls}})

    def _position(self) -> Json:
        frames = sys._current_frames()
        # On a GPU, the backward has its own thread.
        waiting = [frame for frame in frames.values() if _is_waiting(frame)]
        main = frames.get(threading.main_thread().ident or 0)
        place = _place_of(main if main in waiting or not waiting else waiting[0])
        return {
            **_described(place),
            "is_idle": self.is_idle,
            "is_waiting": bool(waiting),
            "is_at_last_call": place == self._last_place,
            "has_calls": self._calls > 0,
        }


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_waiting(innermost: FrameType) -> bool:
    """Operators and a work's `wait` are C++, so only their caller is on the stack."""
    file = innermost.f_code.co_filename
    if file == _OPERATOR_FILE:
        variables = innermost.f_locals
        return "c10d" in str(variables.get("self", variables.get("self_")))  # As in torch 2.4.
    return re.search(r"\.wait\b", _code_at(file, innermost.f_lineno or 0)) is not None


def _place_of(innermost: FrameType | None) -> Place:
    lines: list[tuple[str, int]] = []
    function = None
    for frame in _outwards(innermost):
        code = frame.f_code
        if is_model_code(code.co_filename):
            # A comprehension is a frame of its own, on its function's line.
            if (line := (code.co_filename, frame.f_lineno or 0)) not in lines:
                lines.append(line)
            if len(lines) == _MAX_FRAMES:
                break
        elif not lines and _is_in_distributed(code.co_filename) and _is_public(code.co_name):
            function = code.co_name
    return tuple(lines), function


@functools.cache
def _is_in_distributed(file: str) -> bool:
    return Path(file).is_relative_to(_TORCH_FOLDER / "distributed")


@functools.cache
def _is_public(name: str) -> bool:
    return not re.search(r"^[_<]|wrap|wait|^(forward|backward|inner)$", name)


def _code_at(file: str, line: int) -> str:
    return linecache.getline(file, line).strip()


@functools.cache
def _described(place: Place) -> Json:
    lines: list[dict[str, Any]] = [
        {"file": str(Path(file).absolute()), "line": line, "code": _code_at(file, line)}
        for file, line in place[0]
    ]
    innermost = lines[0] if lines else dict.fromkeys(("file", "line", "code"))
    return {**innermost, "callers": lines[1:], "function": place[1]}
