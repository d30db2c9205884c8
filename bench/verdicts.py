"""Counts the planted faults that lockstep and the usual rules catch and locate, and their false alarms.

It exits 1 unless, on the built-in families, lockstep catches and locates every logic fault and passes every
correct combination, and does the same on the training steps. The figures with jitter alone and on stock
models are reported, and have no target.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from bench.common_rules import RULES, Activations, first_failure
from bench.corpus import FAULTS
from bench.stock.models import STOCK_CASES
from bench.training.trials import training_cases, training_tally, training_text
from bench.verdict_cases import Sweep, full_sweeps, quick_sweeps
from bench.verdict_run import Entry, first_tap, has_verdict, run_lockstep, with_jitter_alone
from bench.verdict_tally import (
    JITTER_ALONE,
    LOCKSTEP,
    WITHOUT_TWIN,
    Row,
    Trial,
    as_text,
    tally,
    wrong_verdicts,
)

FAULT_OF_PATCH = {fault.patch: fault for fault in FAULTS.values()}


def trial_of(sweep: Sweep, entry: Entry, jittered: Entry | None, run: Path, reference: Activations) -> Trial:
    fault = FAULT_OF_PATCH.get(entry["patch"])
    module = fault.modules[sweep.family] if fault else None
    variant = Activations(run / entry["activations"])
    found = {rule.name: first_failure(rule, variant, reference, entry["padding"] == "trim") for rule in RULES}
    figures = variant.file["figures"][()]
    variant.close()

    diverged = figures["tap"][figures["state"] == b"diverged"]
    found = {
        LOCKSTEP: first_tap(entry),
        **({JITTER_ALONE: first_tap(jittered)} if jittered else {}),
        WITHOUT_TWIN: diverged[0].decode() if len(diverged) else None,
    } | found
    ratio = (
        figures["noise_ratio"][figures["tap"] == module.encode()].max() if module else entry["noise_ratio"]
    )
    return Trial(entry["id"], sweep.size, entry["dtype"], fault, module, found, float(ratio))


def acts(entry: Entry) -> bool:
    """False for a precision fault in float32."""
    fault = FAULT_OF_PATCH.get(entry["patch"])
    return fault is None or entry["dtype"] in fault.dtypes


def trials_of(sweeps: list[Sweep], broken: list[str], with_jitter: bool) -> Iterator[Trial]:
    """Runs `sweeps` in one launch. A combination that got no verdict is added to `broken`."""
    by_name = {sweep.name: sweep for sweep in sweeps}
    cases = {sweep.name: sweep.case for sweep in sweeps}
    with tempfile.TemporaryDirectory(prefix="lockstep-verdicts-") as scratch:
        run = Path(scratch, "run")
        entries = list(filter(acts, run_lockstep(cases, run)))
        again = (
            filter(acts, run_lockstep(with_jitter_alone(cases), Path(scratch, "jitter")))
            if with_jitter
            else ()
        )
        jittered = {entry["id"]: entry for entry in again}
        for label, some in (("", entries), (" with jitter alone", list(jittered.values()))):
            broken += [
                f"{each['id']}{label}: {each['status']}: {each['reason']}"
                for each in some
                if not has_verdict(each)
            ]

        by_reference: dict[str, list[Entry]] = {}
        for entry in filter(has_verdict, entries):
            by_reference.setdefault(entry["reference"], []).append(entry)
        for path, some in by_reference.items():
            reference = Activations(run / path)
            for entry in some:
                yield trial_of(by_name[entry["case"]], entry, jittered.get(entry["id"]), run, reference)
            reference.close()


def run_built_in(sweeps: list[Sweep], quick: bool) -> Row:
    trials: list[Trial] = []
    broken: list[str] = []
    # One case at a time keeps the activations on disk to about a gigabyte.
    for launch in [sweeps] if quick else [[sweep] for sweep in sweeps]:
        print("running", ", ".join(sweep.name for sweep in launch), file=sys.stderr)
        found = list(trials_of(launch, broken, with_jitter=not quick))
        # A full run takes minutes, so wrong verdicts are shown as they come.
        for line in wrong_verdicts(found, LOCKSTEP):
            print(line, file=sys.stderr)
        trials += found
    return tally(trials, broken)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="./dev bench verdicts", description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="every fault once in each dtype, on small models"
    )
    parser.add_argument(
        "--only",
        metavar="TEXT",
        default="",
        help="the cases whose name has this: flux2-deep, stock, training",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    options = parser.parse_args(argv)
    sweeps = [
        each for each in (quick_sweeps() if options.quick else full_sweeps()) if options.only in each.name
    ]
    stock = [] if options.quick else [name for name in STOCK_CASES if options.only in name]
    training = {} if options.quick else training_cases(options.only)
    if not sweeps and not stock and not training:
        parser.error(f"no case has '{options.only}' in its name")

    torch.set_num_threads(1)
    result: Row = {"schema": 1}
    texts = []
    if sweeps:
        result |= run_built_in(sweeps, options.quick)
        texts.append(as_text(result))
    if stock:
        from bench.stock.trials import stock_tally, stock_text, stock_trials  # Slow to import.

        print("running", ", ".join(stock), file=sys.stderr)
        result["stock"] = stock_tally(stock_trials(stock))
        texts.append(stock_text(result["stock"]))
    if training:
        print("running", ", ".join(training), file=sys.stderr)
        result["training"] = training_tally(training)
        texts.append(training_text(result["training"]))
    print(json.dumps(result, indent=2) if options.json else "\n\n".join(texts))
    return 1 if (sweeps and not result["target_met"]) or (training and result["training"]["wrong"]) else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
