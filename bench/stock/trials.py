"""Runs each stock model with correct variants and with faults at drawn modules, and counts the verdicts."""

import random
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from bench.small_models import Case
from bench.stock import hooks
from bench.stock.models import STOCK_CASES, STOCK_MODELS, TEXT_DIM
from bench.verdict_run import Entry, first_tap, run_lockstep
from bench.verdict_tally import Row, table

HALF_ONLY = "bfloat16 only"


@dataclass(frozen=True)
class StockTrial:
    model: str
    entry: Entry
    # None for a correct combination.
    fault: Mapping[str, Any] | None

    @property
    def precision(self) -> str:
        return HALF_ONLY if self.fault and self.fault["half_only"] else self.entry["dtype"]

    def is_right(self) -> bool:
        if self.fault:
            return bool(first_tap(self.entry) == self.fault["module"])
        return bool(self.entry["status"] == "pass")

    def describe(self) -> str:
        expected = self.fault["module"] if self.fault else "a pass"
        return f"{self.entry['id']}: expected {expected}, got {self.entry['reason'] or 'a pass'}"


def draw_faults(model: str, seed: int) -> dict[str, Any]:
    """Plants each error twice, each time at another linear or convolution."""
    modules = {
        name: module
        for name, module in hooks.build(model, STOCK_MODELS[model].settings, {}).named_modules()
        if type(module).__name__ in ("Linear", "Conv1D", "Conv2d")
    }
    generator = random.Random(f"{model} {seed}")
    faults = {}
    for error, half_only in product(hooks.ERRORS, (False, True)):
        able = [name for name in modules if error != "dropped_bias" or modules[name].bias is not None]
        if able:
            faults[f"fault_{error}{'_half' * half_only}"] = {
                "module": generator.choice(able),
                "error": error,
                "half_only": half_only,
                # An error of 1% is within bfloat16's rounding, so only a twin can find it.
                "size": 0.3 if half_only else 0.01,
            }
    return faults


def stock_case(name: str, seed: int) -> Case:
    model, faults = STOCK_MODELS[name], draw_faults(name, seed)
    exclude = [
        # This repeats the reference, so it would be an easy pass.
        {"patch": "none", "batch": 1, "padding": "keep"},
        {"patch": list(faults), "batch": 1},
        {"patch": [patch for patch in faults if faults[patch]["half_only"]], "dtype": "float32"},
    ]
    return {
        "model": {
            "python": f"{hooks.__file__}:build",
            "config": {"name": name, "settings": model.settings, "faults": faults},
        },
        "dims": {"text": TEXT_DIM if model.has_mask else TEXT_DIM["size"]},
        "inputs": model.inputs,
        "patches": {patch: {"python": f"{hooks.__file__}:{patch}"} for patch in faults},
        "matrix": {
            "seed": seed,
            "dtype": ["float32", "bfloat16"],
            "batch": [1, 3],
            "padding": ["keep", "trim"] if model.has_mask else "keep",
            "patch": ["none", "math_attention", *faults],
            "exclude": exclude + ([{"patch": list(faults), "padding": "trim"}] if model.has_mask else []),
        },
        "store": "none",
    }


def stock_trials(names: Sequence[str]) -> list[StockTrial]:
    cases = {name: stock_case(*STOCK_CASES[name]) for name in names}
    with tempfile.TemporaryDirectory(prefix="lockstep-verdicts-") as scratch:
        entries = run_lockstep(cases, Path(scratch, "run"))
    faults = {name: case["model"]["config"]["faults"] for name, case in cases.items()}
    return [
        StockTrial(STOCK_CASES[entry["case"]][0], entry, faults[entry["case"]].get(entry["patch"]))
        for entry in entries
    ]


def counts(trials: Sequence[StockTrial]) -> Row:
    """An error is a false alarm on a correct combination, and catches no fault."""
    faulty = [each for each in trials if each.fault]
    correct = [each for each in trials if not each.fault]
    taps = [each.entry["taps"] for each in correct if each.is_right()]
    compared, total = sum(each["compared"] for each in taps), sum(sum(each.values()) for each in taps)
    return {
        "faults": len(faulty),
        "caught": sum(each.entry["status"] == "diverged" for each in faulty),
        "located": sum(each.is_right() for each in faulty),
        "correct": len(correct),
        "false_alarms": sum(not each.is_right() for each in correct),
        "share_compared": compared / total if total else None,
    }


def stock_tally(trials: Sequence[StockTrial]) -> Row:
    return {
        "models": [
            {"model": model} | counts([each for each in trials if each.model == model])
            for model in dict.fromkeys(each.model for each in trials)
        ],
        "dtypes": [
            {"dtype": dtype} | counts([each for each in trials if each.precision == dtype])
            for dtype in ("float32", "bfloat16", HALF_ONLY)
        ],
        "total": counts(trials),
        "wrong": [each.describe() for each in trials if not each.is_right()],
    }


def stock_text(result: Row) -> str:
    models = [*result["models"], {"model": "all"} | result["total"]]
    return "\n".join([table(models), table(result["dtypes"]), *result["wrong"]])
