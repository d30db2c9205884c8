"""Runs the cases of `./dev bench verdicts`, and reads each combination's verdict from run.json."""

import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench.small_models import Case

# One of the combinations in run.json.
Entry = dict[str, Any]


def run_lockstep(cases: Mapping[str, Case], out: Path) -> list[Entry]:
    """Runs `cases`, given by name, in one launch. Their files are written beside `out`."""
    files = [out.with_name(f"{name}.yaml") for name in cases]
    for file, case in zip(files, cases.values(), strict=True):
        file.write_text(json.dumps(case))
    program = os.environ.get("LOCKSTEP_BIN", "build/bin/lockstep")
    command = [program, "run", *map(str, files), "--out", str(out), "--json"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if not (out / "run.json").exists():
        raise SystemExit(f"lockstep exited {done.returncode}:\n{done.stderr}")
    combinations: list[Entry] = json.loads((out / "run.json").read_text())["combinations"]
    return combinations


def with_jitter_alone(cases: Mapping[str, Case]) -> dict[str, Case]:
    return {name: case | {"check": {"noise": "jitter"}, "store": "none"} for name, case in cases.items()}


def has_verdict(entry: Entry) -> bool:
    return entry["status"] in ("pass", "diverged")


def first_tap(entry: Entry) -> str | None:
    tap: str | None = (entry["first_divergence"] or {}).get("tap")
    return tap
