"""Compares the traces of a rerun, and chooses the lines to show. runner/host/explain/lines.cpp starts it."""

import json
import linecache
from collections.abc import Iterator
from pathlib import Path

from ..worker.channel import Json
from .agreement import Agreement
from .control import Control
from .stacks import is_installed
from .suspects import Finding, Search
from .trace import Line, Node, Stack, Trace

MAX_LINES = 5
# A call that leads to the differing operator may have passed it a wrong argument.
_CALLER_SCORE = 2.2


def main(request_file: str, result_file: str) -> None:
    result = explain_lines(json.loads(Path(request_file).read_bytes()))
    Path(result_file).write_text(json.dumps(result))


def explain_lines(request: Json) -> Json:
    reference, variant, controls = (_traces_in(request[side]) for side in ("reference", "variant", "control"))
    reference = [trace for trace in reference if trace.tap == request["tap"]]
    if not reference or not variant:
        side = "variant" if reference else "reference"
        return {"problem": f"no operator of the {side} gives {request['tap']}"}
    agreement = Agreement(reference, variant, request)
    findings = []
    for trace in agreement.variant:
        same = [each for each in controls if (each.rank, each.tap, each.samples) == (trace.rank, trace.tap, trace.samples)]
        control = Control(trace, same[0], agreement.tolerance) if same else None
        findings.append(Search(agreement, trace, control, request["sample"]).run())
    finding = min(findings, key=lambda each: each.position)
    if not (lines := _Lines(finding)).shown:
        return {"problem": "all of its code is PyTorch's own"}
    return {
        "lines": lines.shown,
        "rank": finding.trace.rank,
        "more_suspects": lines.hidden,
        "never_produced": lines.describe(finding.never_produced),
        "attention": lines.describe_attention(),
    }


def _traces_in(folder: str | None) -> list[Trace]:
    files = Path(folder).glob("*.pt") if folder else ()
    return [Trace.load(file) for file in sorted(files, key=lambda file: list(map(int, file.stem.split("-"))))]


def _common_length(a: Stack, b: Stack) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _place(line: Line) -> Json:
    return {"file": line[0], "line": line[1], "code": linecache.getline(*line).strip()}


class _Lines:
    def __init__(self, finding: Finding) -> None:
        self._finding = finding
        differs = finding.differs.stack or finding.trace.caller
        agrees = finding.agrees.stack if finding.agrees else differs
        # The frames up to here only call the code in question.
        self._depth = _common_length(differs, agrees)
        self._differs = self._without_library(differs)
        self.shown: list[Json] = []
        self.hidden = 0
        if self._differs:
            self._choose()

    def describe(self, node: Node | None) -> Json | None:
        if node is None or not node.stack:
            return None
        operator = f"{node.operator} in the backward" if node.is_backward else node.operator
        return {**_place(self._without_library(node.stack)[-1]), "operator": operator}

    def describe_attention(self) -> Json | None:
        if (place := self.describe(self._finding.attention)) is None:
            return None
        wrong = list(dict.fromkeys(each.argument for each in self._finding.attention_differences))
        return {**place, "wrong": wrong, "note": self._attention_note()}

    def _attention_note(self) -> str:
        texts = [each.text for each in self._finding.attention_differences]
        return "; ".join(texts) or "q, k, v and the mask agree"

    def _without_library(self, stack: Stack) -> Stack:
        """An installed package is a library, unless the code in question is its own."""
        own = [i for i, (file, _) in enumerate(stack) if i >= self._depth and not is_installed(file)]
        return stack[: own[-1] + 1] if own else stack

    def _candidates(self) -> Iterator[tuple[Line, float, str]]:
        """Yields lines in the order in which they ran, each with a score and a note."""
        for suspect in self._finding.suspects:
            stack = self._without_library(suspect.node.stack)
            if suspect.score <= 0 or not stack:
                continue
            # The line of a helper such as all_to_all() says little without the line that calls it.
            for caller in stack[_common_length(stack, self._differs) : -1][:1]:
                yield caller, suspect.score + 0.1, ""
            yield stack[-1], suspect.score, suspect.note
        for caller in self._differs[self._depth : -1][-2:]:
            yield caller, _CALLER_SCORE, ""

    def _choose(self) -> None:
        finding, last = self._finding, self._differs[-1]
        scores: dict[Line, float] = {}
        notes: dict[Line, str] = {}
        for line, score, note in self._candidates():
            scores[line] = max(score, scores.get(line, score))
            notes[line] = notes.get(line) or note
        notes[last] = finding.note or notes.get(last, "")
        if (attention := self.describe(finding.attention)) is not None:
            notes[attention["file"], attention["line"]] = self._attention_note()
        scores.pop(last, None)
        states = {}
        first = self._without_library(finding.agrees.stack)[-1] if finding.agrees else last
        if first != last and first not in scores:
            states[first] = "agrees"
        best = sorted(scores, key=lambda line: -scores[line])[: MAX_LINES - 1 - len(states)]
        states |= {line: "suspect" for line in scores if line in best} | {last: "differs"}
        self.hidden = len(scores) - len(best)
        self.shown = [{**_place(line), "state": state, "note": notes.get(line, "")} for line, state in states.items()]
