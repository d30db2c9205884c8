"""Runs small architectures of diffusers and transformers in batches, with padding and in their layouts.

It reports the verdicts and the share of taps that were compared. It exits 1 unless every combination passes
with at least 90% of them.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bench.small_models import Case
from bench.stock.models import TEXT_DIM
from bench.stock.zoo_models import ZOO
from bench.verdict_run import Entry, run_lockstep
from bench.verdict_tally import Row, table

BUILDER = Path(__file__).resolve().parent / "stock/zoo_builder.py"
QUICK = ("dit", "lumina2", "wan", "mixtral")
MIN_SHARE = 0.9


def cases_of(name: str, all_names: Sequence[str], dtypes: list[str]) -> dict[str, Case]:
    """One case for the library's own layouts, and one for FSDP, which is another adapter."""
    zoo_model = ZOO[name]
    model = {
        "python": f"{BUILDER}:build",
        "config": {"class_name": zoo_model.class_name, "settings": zoo_model.settings},
        "env": {"ZOO_CLASSES": " ".join(ZOO[each].class_name for each in all_names)},
        "call": zoo_model.call and f"{BUILDER}:{zoo_model.call}",
    }
    common = {
        "dims": {"text": TEXT_DIM if zoo_model.has_mask else TEXT_DIM["size"]},
        "inputs": zoo_model.inputs,
        "store": "none",
    }
    own: Case = {"dtype": dtypes, "batch": [2, 3], "layout": [{}, *zoo_model.layouts], "exclude": []}
    if zoo_model.has_mask:
        own["padding"] = ["keep", "trim"]
    if zoo_model.layouts:
        own["exclude"].append({"batch": 2, "layout": zoo_model.layouts})
    library = zoo_model.class_name.partition(":")[0]
    fsdp = {"dtype": dtypes, "batch": 3, "layout": {"fsdp": 2, "options": zoo_model.fsdp_options}}
    return {
        name: common | {"model": model | {"parallelize": library}, "matrix": own},
        f"{name}-fsdp": common | {"model": model | {"parallelize": "fsdp"}, "matrix": fsdp},
    }


def share_of(entry: Entry) -> float:
    taps: dict[str, int] = entry["taps"] or {}
    return taps.get("compared", 0) / max(sum(taps.values()), 1)


def shortfall_of(entry: Entry) -> str | None:
    if entry["status"] != "pass":
        return f"{entry['id']}: {entry['status']}: {entry['reason']}"
    if share_of(entry) < MIN_SHARE:
        return f"{entry['id']}: {share_of(entry):.0%} of the taps were compared"
    return None


def row_of(name: str, entries: list[Entry]) -> Row:
    passed = [entry for entry in entries if entry["status"] == "pass"]
    axes = dict.fromkeys(key for entry in entries for key in entry["layout"] if key != "options")
    return {
        "model": name,
        "layouts": " ".join(axes),
        "combinations": len(entries),
        "passed": len(passed),
        "lowest_percent_compared": int(100 * min(map(share_of, passed), default=0)),
    }


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="./dev bench zoo", description=__doc__)
    parser.add_argument("--quick", action="store_true", help=f"only {', '.join(QUICK)}, in float32")
    parser.add_argument("--only", nargs="+", choices=ZOO, metavar="MODEL", help="only these models")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the cases and the run in this folder")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    options = parser.parse_args(argv)
    if options.keep and (options.keep / "run").exists():
        parser.error(f"{options.keep} holds a run already")
    names = options.only or (QUICK if options.quick else list(ZOO))
    dtypes = ["float32"] if options.quick else ["float32", "bfloat16"]

    by_model = {name: cases_of(name, names, dtypes) for name in names}
    cases = {key: case for some in by_model.values() for key, case in some.items()}
    print("running", ", ".join(names), file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="lockstep-zoo-") as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        entries = run_lockstep(cases, folder / "run")
    rows = [row_of(name, [each for each in entries if each["case"] in by_model[name]]) for name in names]
    shortfalls = list(filter(None, map(shortfall_of, entries)))
    if options.json:
        print(json.dumps({"schema": 1, "models": rows, "shortfalls": shortfalls}, indent=2))
    else:
        total = f"{len(entries) - len(shortfalls)} of {len(entries)} combinations of {len(rows)} models"
        print(table(rows), *shortfalls, f"{total} pass with {MIN_SHARE:.0%} of their taps or more.", sep="\n")
    return 1 if shortfalls else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
