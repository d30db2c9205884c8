"""Counts each rule's verdicts over all combinations."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bench.corpus import FAULTS, Fault
from bench.small_models import SIZES
from bench.verdict_cases import DTYPES

LOCKSTEP = "lockstep"
JITTER_ALONE = "lockstep with jitter alone"
WITHOUT_TWIN = "lockstep without its twin"
Row = dict[str, Any]


@dataclass(frozen=True)
class Trial:
    id: str
    size: str
    dtype: str
    # Both are None for a correct combination.
    fault: Fault | None
    module: str | None
    # By rule: the first tap that it rejects.
    found: Mapping[str, str | None]
    # The run's own noise ratio: at `module`, or else the largest.
    ratio: float

    @property
    def kind(self) -> str:
        return self.fault.kind if self.fault else "correct"


def wrong_verdicts(trials: Iterable[Trial], rule: str) -> list[str]:
    """Describes the false alarms of `rule`, and the logic faults that it missed or located elsewhere."""
    return [
        f"{each.id}: expected {each.module or 'a pass'}, got {each.found[rule] or 'a pass'}"
        for each in trials
        if each.kind != "precision" and rule in each.found and each.found[rule] != each.module
    ]


def counts(trials: Sequence[Trial], rule: str) -> Row:
    row: Row = {}
    for kind in ("logic", "precision"):
        faulty = [trial for trial in trials if trial.kind == kind]
        row[kind] = len(faulty)
        row[f"{kind}_caught"] = sum(trial.found[rule] is not None for trial in faulty)
        row[f"{kind}_located"] = sum(trial.found[rule] == trial.module for trial in faulty)
    correct = [trial for trial in trials if trial.kind == "correct"]
    return row | {
        "correct": len(correct),
        "false_alarms": sum(each.found[rule] is not None for each in correct),
    }


def extreme(trials: Iterable[Trial], largest: bool) -> Row | None:
    found = (max if largest else min)(trials, key=lambda trial: trial.ratio, default=None)
    return {"ratio": found.ratio, "id": found.id} if found else None


def margins(trials: Sequence[Trial]) -> Row:
    # A precision fault is measured where the corpus says that it shows.
    precision = [
        each for each in trials if each.fault and each.kind == "precision" and each.size == each.fault.size
    ]
    return {
        "largest_correct": extreme((each for each in trials if each.kind == "correct"), largest=True),
        "smallest_logic": extreme((each for each in trials if each.kind == "logic"), largest=False),
        "smallest_precision": extreme(precision, largest=False),
    }


def fault_row(fault: Fault, trials: Sequence[Trial]) -> Row:
    row = counts(trials, LOCKSTEP)
    return {
        "fault": fault.name,
        "kind": fault.kind,
        "runs": row[fault.kind],
        "caught": row[f"{fault.kind}_caught"],
        "located": row[f"{fault.kind}_located"],
        "smallest_ratio": min(each.ratio for each in trials if each.dtype == fault.dtypes[0]),
    }


def tally(trials: Sequence[Trial], broken: Sequence[str]) -> Row:
    """`broken` describes the combinations that got no verdict."""
    by_dtype = {dtype: [each for each in trials if each.dtype == dtype] for dtype in DTYPES}
    by_size = {size: [each for each in trials if each.size == size] for size in SIZES}
    by_fault = {name: [each for each in trials if each.fault is fault] for name, fault in FAULTS.items()}
    shortfalls = [*broken, *wrong_verdicts(trials, LOCKSTEP)]
    return {
        "rules": [
            {"rule": rule, "dtype": dtype} | counts(some, rule)
            for rule in (trials[0].found if trials else [])
            for dtype, some in by_dtype.items()
        ],
        "sizes": [{"size": size} | counts(some, LOCKSTEP) for size, some in by_size.items() if some],
        "faults": [fault_row(FAULTS[name], some) for name, some in by_fault.items() if some],
        "margins": [{"dtype": dtype} | margins(some) for dtype, some in by_dtype.items()],
        "wrong_with_jitter_alone": wrong_verdicts(trials, JITTER_ALONE),
        "shortfalls": shortfalls,
        "target_met": bool(trials) and not shortfalls,
    }


def cell_text(value: object) -> str:
    if isinstance(value, dict):
        value = value["ratio"]
    return "-" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)


def table(rows: Sequence[Row]) -> str:
    if not rows:
        return ""
    lines = [
        [key.replace("_", " ") for key in rows[0]],
        *([cell_text(each) for each in row.values()] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "".join("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)


def as_text(result: Row) -> str:
    tables = [table(result[key]) for key in ("faults", "sizes", "rules", "margins")]
    verdict = "met" if result["target_met"] else "MISSED"
    target = f"Target {verdict}: every logic fault caught and located, and no false alarm."
    jitter = [f"with jitter alone: {line}" for line in result["wrong_with_jitter_alone"]]
    return "\n".join([*tables, *jitter, *result["shortfalls"], target])
