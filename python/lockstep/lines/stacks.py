"""The source lines at which an operator runs, in a forward and in a backward."""

import functools
import inspect
import sys
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from ..worker.user_code import is_model_code
from .trace import Line, Stack

_FUNCTION_FILE = torch.autograd.function.__file__
# Its operators replace a choice at a near tie, and are not those of the line that makes the choice.
_TIES_FILE = str(Path(__file__).parents[1] / "worker" / "choices.py")


@functools.cache
def shown_path(file: str) -> str | None:
    return str(Path(file).absolute()) if is_model_code(file) else None


class Stacks:
    """A backward has no Python frames, so its operators get the lines of the forward's."""

    def __init__(self) -> None:
        # By the sequence number of an autograd node: the stack that made it.
        self._made_at: dict[int, Stack] = {}
        self._interned: dict[Stack, Stack] = {}

    def current(self) -> Stack:
        outer, inner = self._split()
        stack = outer + inner
        if (node := torch._C._current_autograd_node()) is not None:
            stack = self._made_at.get(node._sequence_nr(), ()) + stack
        stack = self._interned.setdefault(stack, stack)
        # Autograd makes a node just before its first operator runs.
        self._made_at.setdefault(torch._C._autograd._get_sequence_nr() - 1, outer or stack)
        return stack

    def lines(self) -> list[Line]:
        return list({line for stack in self._interned for line in stack})

    def _split(self) -> tuple[Stack, Stack]:
        """Returns the frames outside the outermost `autograd.Function` or backward, and those inside."""
        outer: list[Line] = []
        inner: list[Line] = []
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            code = frame.f_code
            if code.co_name == "_engine_run_backward" and torch._C._current_graph_task_id() != -1:
                return (), tuple(reversed(inner + outer))
            if code.co_filename == _TIES_FILE and code.co_name != "__torch_function__":
                return (), ()
            if code.co_filename == _FUNCTION_FILE:
                inner, outer = inner + outer, []
            elif file := shown_path(code.co_filename):
                outer.append((file, frame.f_lineno or code.co_firstlineno))
            frame = frame.f_back
        return tuple(reversed(outer)), tuple(reversed(inner))


def last_line_of(function: Any) -> Stack:
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or (file := shown_path(code.co_filename)) is None:
        return ()
    return ((file, max(line or 0 for _, _, line in code.co_lines())),)
