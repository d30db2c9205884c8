"""Counts the planted faults to which `lockstep explain` gives the right pattern, none, or a wrong one.

It exits 1 unless at least 80% get the right one and none a wrong one. A fault that the run missed counts as
unknown. A logic fault in half precision is explained in its float32 twin, unless --no-twin is given.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.corpus import FAULTS, Fault, case_for
from bench.small_models import FAMILIES, Case

# The pattern that each fault leaves in the first values that it affects, derived from the fault's code and
# not from lockstep's output.
RIGHT_PATTERNS = {
    "mask_not_interleaved": {"wrong_mask"},
    "padding_attended": {"wrong_mask"},
    "first_sample_mask": {"wrong_mask"},
    "sample_leak": {"samples_mixed"},
    "stale_last_token": {"stale"},
    "softmax_scale": {"softmax_scale"},
    "positions_restart": {"rotated"},
    "positions_striped": {"rotated"},
    "text_counted_per_rank": {"keys_repeated"},
    "keys_not_gathered": {"wrong_mask"},
    "heads_permuted": {"permuted_channels"},
    "token_shards_permuted": {"permuted_tokens"},
    "remainder_dropped": {"zeroed", "wrong_mask"},
    "ring_unweighted": {"blocks_unweighted"},
    "ring_masked_block_weighted": {"empty_block_weighted"},
    "ring_mask_not_rotated": {"wrong_mask"},
    "ring_block_skipped": {"wrong_mask"},
    "bias_on_every_rank": {"offset"},
    "missing_all_reduce": {"partial_sum"},
    "doubled_all_reduce": {"scaled"},
    "packed_split_contiguous": {"permuted_channels"},
    "ranks_permuted": {"permuted_channels"},
    "replica_drift": {"odd_replica"},
    "first_sample_timestep": {"other_sample"},
    "samples_swapped": {"other_sample"},
    "linear_scale": {"scaled"},
    # Its error is too large to be told from a bug in a half-precision kernel, so it gets no pattern.
    "half_accumulator": {"rounding"},
    "norm_over_shard": {"shard_norm"},
    "norm_epsilon": {"row_scale"},
    "head_norm_epsilon": {"row_scale"},
}
GRADES = ("right", "unknown", "wrong")
MIN_SHARE_RIGHT = 0.8


@dataclass(frozen=True)
class Answer:
    id: str
    fault: str
    dtype: str
    patterns: list[dict[str, Any]]

    @property
    def grade(self) -> str:
        """An answer with any wrong pattern is wrong."""
        names = {pattern["name"] for pattern in self.patterns}
        if not names:
            return "unknown"
        return "right" if names <= RIGHT_PATTERNS[self.fault] else "wrong"


def lockstep(*words: object, codes: tuple[int, ...] = (0, 1)) -> dict[str, Any]:
    command = [os.environ.get("LOCKSTEP_BIN", "build/bin/lockstep"), *map(str, words), "--json"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode not in codes:
        raise SystemExit(f"{' '.join(command)} exited {done.returncode}:\n{done.stderr}{done.stdout[-2000:]}")
    result: dict[str, Any] = json.loads(done.stdout)
    return result


def cases_of(faults: list[Fault], family: str, options: argparse.Namespace) -> list[Case]:
    """Faults that need the same model and layouts share a case, and so a reference."""
    cases: dict[str, Case] = {}
    for fault in faults:
        dtypes = [dtype for dtype in fault.dtypes if dtype != "float32" or not options.no_twin]
        count = 1 if options.quick else None
        case = case_for(fault, family, dtype=dtypes[:count], layout=fault.layouts[:count], patch=[])
        case |= {"store": "all", "check": {"float32_twin": not options.no_twin}}
        cases.setdefault(json.dumps(case), case)["matrix"]["patch"].append(fault.patch)
    return list(cases.values())


def answers_for(cases: list[Case], relaunch: bool, has_twin: bool) -> Iterator[Answer]:
    with tempfile.TemporaryDirectory(prefix="lockstep-patterns-") as scratch:
        run = Path(scratch) / "run"
        files = [Path(scratch) / f"{case['model']['family']}-{i}.yaml" for i, case in enumerate(cases)]
        for file, case in zip(files, cases, strict=True):
            file.write_text(json.dumps(case))
        if not relaunch:
            # Tap the probes of every combination in one launch, so that `explain` need not launch again.
            (run / "journal").mkdir(parents=True)
            probes = {"schema": 1, "probes": ["*"], "replays": {}}
            (run / "journal/interventions.json").write_text(json.dumps(probes))
        for entry in lockstep("run", *files, "--out", run)["combinations"]:
            patterns = []
            if entry["status"] == "diverged":
                how = [] if relaunch else ["--stored"]
                patterns = lockstep("explain", run, entry["id"], "--steps", "pattern", *how)["patterns"]
            elif not has_twin:
                # Half precision alone hides some faults, and there is then nothing to explain.
                continue
            yield Answer(entry["id"], entry["patch"].removeprefix("fault."), entry["dtype"], patterns or [])


def tally(answers: list[Answer]) -> dict[str, Any]:
    def counts(chosen: list[Answer]) -> dict[str, int]:
        grades = Counter(answer.grade for answer in chosen)
        return {grade: grades[grade] for grade in GRADES}

    def counts_by(field: str) -> dict[str, dict[str, int]]:
        values = dict.fromkeys(getattr(answer, field) for answer in answers)
        return {value: counts([a for a in answers if getattr(a, field) == value]) for value in values}

    total = counts(answers)
    return {
        "total": total,
        "by_dtype": counts_by("dtype"),
        "by_fault": counts_by("fault"),
        "not_right": [
            {"id": a.id, "grade": a.grade, "patterns": a.patterns} for a in answers if a.grade != "right"
        ],
        "target_met": total["wrong"] == 0 and total["right"] >= max(1, MIN_SHARE_RIGHT * len(answers)),
    }


def as_text(result: dict[str, Any]) -> str:
    rows = {**result["by_fault"], **result["by_dtype"], "all": result["total"]}
    lines = [f"{'':28}" + "".join(f"{grade:>9}" for grade in GRADES)]
    lines += [f"{name:28}" + "".join(f"{row[grade]:9}" for grade in GRADES) for name, row in rows.items()]
    for miss in result["not_right"]:
        said = "; ".join(f"{pattern['name']}: {pattern['evidence']}" for pattern in miss["patterns"])
        lines.append(f"{miss['grade']}: {miss['id']} {said}".rstrip())
    return "\n".join(lines)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="./dev bench patterns", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="each fault once: one family, layout and dtype")
    parser.add_argument("--family", choices=FAMILIES, help="just this family")
    parser.add_argument("--no-twin", action="store_true", help="half precision alone, without float32 twins")
    parser.add_argument("--relaunch", action="store_true", help="let explain rerun each combination itself")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    options = parser.parse_args(argv)

    left = list(FAULTS.values())
    launches: list[list[Case]] = []
    for family in [options.family] if options.family else FAMILIES:
        acting = [fault for fault in left if family in fault.modules]
        launches.append(cases_of(acting, family, options))
        if options.quick:
            left = [fault for fault in left if fault not in acting]
    if options.quick:
        launches = [[case for cases in launches for case in cases]]
    has_twin = not options.no_twin
    result = tally([each for cases in launches for each in answers_for(cases, options.relaunch, has_twin)])
    print(json.dumps(result, indent=2) if options.json else as_text(result))
    return 0 if result["target_met"] else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
