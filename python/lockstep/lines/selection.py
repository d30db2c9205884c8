"""Turns operators into the few lines of code that `explain` shows."""

import linecache
from collections.abc import Iterable, Iterator

from ..worker.channel import Json
from ..worker.user_code import is_installed
from .suspects import Suspect
from .trace import Line, Stack

MAX_LINES = 5
# A call that leads to the operator that differs may have passed it a wrong argument.
_CALLER_SCORE = 2.5
# A line in a helper such as all_to_all() says less than the line that calls it, unless it was measured.
_DIRECT_BONUS = 2
_MAX_CALLER_SCORE = 15


def _common_length(a: Stack, b: Stack) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _place(line: Line) -> Json:
    return {"file": line[0], "line": line[1], "code": linecache.getline(*line).strip()}


class Selection:
    def __init__(self, agreeing: list[Stack], differs: Stack) -> None:
        """`agreeing` has the latest first."""
        # The frames up to here only call the code in question.
        self._depth = _common_length(next((each for each in agreeing if each != differs), differs), differs)
        self._agreeing = [self._without_library(each)[-1] for each in agreeing]
        self._differs = self._without_library(differs)

    def place_of(self, stack: Stack) -> Json:
        return _place(self._without_library(stack)[-1])

    def choose(self, suspects: Iterable[Suspect], note: str) -> tuple[list[Json], int]:
        """`note` is for the line that differs. Also returns how many suspect lines found no room."""
        scores: dict[Line, float] = {}
        notes: dict[Line, str] = {}
        for line, score, text in self._candidates(suspects):
            if text and (score >= scores.get(line, score) or line not in notes):
                notes[line] = text
            scores[line] = max(score, scores.get(line, score))
        last = self._differs[-1]
        scores.pop(last, None)
        notes[last] = note or notes.get(last, "")
        agreeing = [line for line in self._agreeing if line != last and line not in scores]
        states = dict.fromkeys(agreeing[:1], "agrees")
        best = sorted(scores, key=lambda line: -scores[line])[: MAX_LINES - 1 - len(states)]
        states |= {line: "suspect" for line in scores if line in best} | {last: "differs"}
        lines = [
            {**_place(line), "state": state, "note": notes.get(line, "")} for line, state in states.items()
        ]
        return lines, len(scores) - len(best)

    def _without_library(self, stack: Stack) -> Stack:
        """An installed package counts as a library, unless the code in question is its own."""
        own = [i for i, (file, _) in enumerate(stack) if i >= self._depth and not is_installed(file)]
        return stack[: own[-1] + 1] if own else stack

    def _candidates(self, suspects: Iterable[Suspect]) -> Iterator[tuple[Line, float, str]]:
        for suspect in suspects:
            if suspect.score > 0 and (stack := self._without_library(suspect.stack)):
                outermost = stack[min(_common_length(stack, self._differs), len(stack) - 1)]
                if outermost != stack[-1]:
                    yield outermost, min(suspect.score + _DIRECT_BONUS, _MAX_CALLER_SCORE), ""
                yield stack[-1], suspect.score + _DIRECT_BONUS * (outermost == stack[-1]), suspect.note
        for caller in self._differs[self._depth : -1][-2:]:
            yield caller, _CALLER_SCORE, ""
