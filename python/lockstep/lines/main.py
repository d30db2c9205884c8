"""Compares the traces of a rerun. runner/host/explain/lines.cpp starts it, and prints the result."""

import json
from pathlib import Path

from ..tap_key import is_gradient
from ..worker.channel import Json
from .agreement import Agreement
from .control import Control
from .divergence import Divergence
from .selection import Selection
from .suspects import Suspect, Suspects
from .trace import Trace, load_gradient_stops, load_traces

_GRADIENT_STOP_SCORE = 12
_NO_CODE = {"problem": "the tap was computed outside PyTorch, or by PyTorch's own code alone"}


def main(request_file: str, result_file: str) -> None:
    result = find_lines(json.loads(Path(request_file).read_bytes()))
    Path(result_file).write_bytes(json.dumps(result, ensure_ascii=False).encode(errors="replace"))


def find_lines(request: Json) -> Json:
    reference, variant = (load_traces(Path(request[side])) for side in ("reference", "variant"))
    if not (same_call := [trace for trace in reference if trace.tap == request["tap"]]):
        return {"problem": f"the reference has no operator that gives {request['tap']}"}
    if not variant and request["is_missing"]:
        return _lines_of_missing_tap(same_call[-1], request)
    if not variant:
        return {"problem": f"the variant has no operator that gives {request['tap']}"}
    agreement = Agreement(reference, variant, request)
    controls = load_traces(Path(request["control"])) if request["control"] else []

    def divergence_of(trace: Trace) -> Divergence:
        same = (
            each
            for each in controls
            if (each.rank, each.tap, each.samples) == (trace.rank, trace.tap, trace.samples)
        )
        control = next((Control(trace, each, agreement.tolerance) for each in same), None)
        return Divergence(agreement, trace, control, request)

    return _lines_of(min(map(divergence_of, agreement.variant), key=lambda each: each.order), request)


def _lines_of(divergence: Divergence, request: Json) -> Json:
    if not (differs := divergence.differs.stack or divergence.trace.caller):
        return _NO_CODE
    suspects = Suspects(divergence)
    selection = Selection([node.stack for node in suspects.agreeing()], differs)
    note, attention = suspects.note_on_difference(), None
    if (calls := divergence.attention.calls) and calls[0].stack:
        differences = divergence.attention.differences
        text = "; ".join(each.text for each in differences) or "q, k, v and the mask agree"
        wrong = list(dict.fromkeys(each.arguments[0] for each in differences))
        attention = {**selection.place_of(calls[0].stack), "wrong": wrong, "note": text}
        note = text if divergence.differs in calls else note
    lines, hidden = selection.choose([*_gradient_stops(request), *suspects.ranked()], note)
    never_produced = None
    if (node := divergence.never_produced) and node.stack:
        never_produced = {**selection.place_of(node.stack), "operator": node.operator}
    details = {"rank": divergence.trace.rank, "never_produced": never_produced, "attention": attention}
    return {"lines": lines, "more_suspects": hidden, **details}


def _lines_of_missing_tap(reference: Trace, request: Json) -> Json:
    stacks = (node.stack for node in reversed(reference.nodes.values()) if node.kind == "operator")
    if not (differs := next(filter(None, stacks), reference.caller)):
        return _NO_CODE
    note = f"the variant has no {request['tap']}"
    lines, hidden = Selection([], differs).choose(_gradient_stops(request), note)
    return {"lines": lines, "more_suspects": hidden, "rank": None, "never_produced": None, "attention": None}


def _gradient_stops(request: Json) -> list[Suspect]:
    """Returns the operators that pass no gradient back, and that no passing run has."""
    if not is_gradient(request["tap"]):
        return []
    passing = (request[side] for side in ("reference", "control") if request[side])
    known = {node.site() for folder in passing for node in load_gradient_stops(Path(folder))}
    return [
        Suspect(node.stack, _GRADIENT_STOP_SCORE, f"autograd does not go through {node.operator.rstrip('_')}")
        for node in load_gradient_stops(Path(request["variant"]))
        if node.site() not in known
    ]
