"""Runs the training cases, and counts the verdicts."""

import tempfile
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from bench.small_models import Case
from bench.training.cases import FAULTS, Fault, correct_cases, faulty_cases
from bench.verdict_run import Entry, first_tap, run_lockstep
from bench.verdict_tally import Row, table
from bench.zoo import share_of

SEEDS = [0, 1]


def training_cases(only: str) -> dict[str, Case]:
    cases = correct_cases(SEEDS) | faulty_cases(SEEDS)
    return {name: case | {"store": "none"} for name, case in cases.items() if only in name}


def fault_of(entry: Entry) -> Fault | None:
    return FAULTS.get(entry["layout"].get("options", {}).get("fault"))


def is_right(entry: Entry) -> bool:
    """A fault must be located and, where its cause can be told, named."""
    if fault := fault_of(entry):
        return fnmatchcase(first_tap(entry) or "", fault.tap) and fault.says in entry["reason"]
    return bool(entry["status"] == "pass")


def counts(entries: Sequence[Entry]) -> Row:
    faulty = [each for each in entries if fault_of(each)]
    correct = [each for each in entries if not fault_of(each)]
    passed = list(filter(is_right, correct))
    return {
        "runs_with_a_fault": len(faulty),
        "caught": sum(each["status"] == "diverged" for each in faulty),
        "located": sum(map(is_right, faulty)),
        "correct": len(correct),
        "false_alarms": len(correct) - len(passed),
        "lowest_percent_compared": int(100 * min(map(share_of, passed), default=0)),
        "largest_correct_ratio": round(max((each["noise_ratio"] or 0 for each in passed), default=0), 2),
    }


def training_tally(cases: Mapping[str, Case]) -> Row:
    with tempfile.TemporaryDirectory(prefix="lockstep-verdicts-") as scratch:
        entries = run_lockstep(cases, Path(scratch, "run"))
    dtypes = dict.fromkeys(each["dtype"] for each in entries)
    return {
        "dtypes": [
            {"dtype": dtype} | counts([each for each in entries if each["dtype"] == dtype])
            for dtype in dtypes
        ],
        "total": counts(entries),
        "wrong": [
            f"{each['id']}: {each['status']}: {each['reason']}" for each in entries if not is_right(each)
        ],
    }


def training_text(result: Row) -> str:
    return "\n".join([table([*result["dtypes"], {"dtype": "all"} | result["total"]]), *result["wrong"]])
