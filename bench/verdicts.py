"""Counts the planted faults that lockstep and the usual rules catch and locate, and their false alarms.

It exits 1 unless lockstep catches and locates every logic fault and passes every correct combination.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from bench.common_rules import RULES, Activations, first_failure
from bench.corpus import FAULTS
from bench.verdict_cases import Sweep, full_sweeps, quick_sweeps
from bench.verdict_tally import LOCKSTEP, WITHOUT_TWIN, Trial, as_text, tally

FAULT_OF_PATCH = {fault.patch: fault for fault in FAULTS.values()}


def run_lockstep(sweeps: list[Sweep], folder: Path) -> list[dict[str, Any]]:
    files = [folder / f"{sweep.name}.yaml" for sweep in sweeps]
    for file, sweep in zip(files, sweeps, strict=True):
        file.write_text(json.dumps(sweep.case))
    program = os.environ.get("LOCKSTEP_BIN", "build/bin/lockstep")
    command = [program, "run", *map(str, files), "--out", str(folder / "run"), "--json"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if not (folder / "run/run.json").exists():
        raise SystemExit(f"lockstep exited {done.returncode}:\n{done.stderr}")
    combinations: list[dict[str, Any]] = json.loads((folder / "run/run.json").read_text())["combinations"]
    return combinations


def trial_of(sweep: Sweep, entry: dict[str, Any], run: Path, reference: Activations) -> Trial:
    fault = FAULT_OF_PATCH.get(entry["patch"])
    module = fault.modules[sweep.family] if fault else None
    variant = Activations(run / entry["activations"])
    found = {rule.name: first_failure(rule, variant, reference, entry["padding"] == "trim") for rule in RULES}
    figures = variant.file["figures"][()]
    variant.close()

    diverged = figures["tap"][figures["state"] == b"diverged"]
    found = {
        LOCKSTEP: (entry["first_divergence"] or {}).get("tap"),
        WITHOUT_TWIN: diverged[0].decode() if len(diverged) else None,
    } | found
    ratio = (
        figures["noise_ratio"][figures["tap"] == module.encode()].max() if module else entry["noise_ratio"]
    )
    return Trial(entry["id"], sweep.size, entry["dtype"], fault, module, found, float(ratio))


def trials_of(sweeps: list[Sweep], broken: list[str]) -> Iterator[Trial]:
    """Runs `sweeps` in one launch. A combination that got no verdict is added to `broken`."""
    by_name = {sweep.name: sweep for sweep in sweeps}
    with tempfile.TemporaryDirectory(prefix="lockstep-verdicts-") as scratch:
        run = Path(scratch) / "run"
        by_reference: dict[str, list[dict[str, Any]]] = {}
        for entry in run_lockstep(sweeps, Path(scratch)):
            fault = FAULT_OF_PATCH.get(entry["patch"])
            if fault and entry["dtype"] not in fault.dtypes:
                continue
            if entry["status"] in ("pass", "diverged"):
                by_reference.setdefault(entry["reference"], []).append(entry)
            else:
                broken.append(f"{entry['id']}: {entry['status']}: {entry['reason']}")
        for path, entries in by_reference.items():
            reference = Activations(run / path)
            yield from (trial_of(by_name[entry["case"]], entry, run, reference) for entry in entries)
            reference.close()


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="./dev bench verdicts", description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="every fault once in each dtype, on small models"
    )
    parser.add_argument(
        "--only", metavar="TEXT", default="", help="the cases whose name has this: flux2-deep"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    options = parser.parse_args(argv)
    sweeps = [
        each for each in (quick_sweeps() if options.quick else full_sweeps()) if options.only in each.name
    ]
    if not sweeps:
        parser.error(f"no case has '{options.only}' in its name")

    torch.set_num_threads(1)
    trials: list[Trial] = []
    broken: list[str] = []
    # One case at a time keeps the activations on disk to about a gigabyte.
    for launch in [sweeps] if options.quick else [[sweep] for sweep in sweeps]:
        print("running", ", ".join(sweep.name for sweep in launch), file=sys.stderr)
        trials += trials_of(launch, broken)
    result = tally(trials, broken)
    print(json.dumps(result, indent=2) if options.json else as_text(result))
    return 0 if result["target_met"] else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
