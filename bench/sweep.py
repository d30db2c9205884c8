"""Times a sweep of 96 cells of a small QwenImage, with every module compared and stored."""

import itertools
import json
import shutil
import sys
from functools import partial
from pathlib import Path

from .small_models import SIZES, TOKENS, Case, qwen_image
from .timing import (
    LOCKSTEP,
    ROOT,
    TORCHRUN,
    case_file,
    output_of,
    parse_rounds,
    report,
    scratch_folder,
    time_alternately,
    time_call,
)

SEEDS, DTYPES, BATCHES = list(range(8)), ["float32", "bfloat16"], [1, 2, 4]
CELLS = [f"{seed},{dtype},{batch}" for seed, dtype, batch in itertools.product(SEEDS, DTYPES, BATCHES)]
RANK_COUNTS = (1, 2)


def built_in_case() -> Case:
    matrix = {"seed": SEEDS, "dtype": DTYPES, "batch": BATCHES, "layout": [{}, {"ulysses": 2}]}
    return qwen_image(SIZES["small"], TOKENS["even"]) | {"matrix": matrix, "store": "all"}


def python_case() -> Case:
    case = built_in_case()
    return case | {
        "model": {"python": "diffusers:QwenImageTransformer2DModel", "config": case["model"]["config"]}
    }


def time_lockstep(case: Path) -> float:
    out = case.with_suffix("")
    command = partial(output_of, LOCKSTEP, "run", case, "--device", "cpu", "--out", out)
    seconds = time_call(partial(command, env={"LOCKSTEP_PYTHON": sys.executable}))
    combinations = json.loads((out / "run.json").read_text())["combinations"]
    assert len(combinations) == len(CELLS) * len(RANK_COUNTS)
    assert all(each["taps"]["compared"] == sum(each["taps"].values()) for each in combinations)
    shutil.rmtree(out)
    return seconds


def time_torchrun(case: Path, cells: list[str]) -> float:
    """One launch for each rank count."""
    script = ROOT / "bench/peers/torchrun_sweep.py"
    launch = partial(output_of, *TORCHRUN, env={"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""})
    return sum(
        time_call(partial(launch, "--nproc-per-node", ranks, script, case, *cells)) for ranks in RANK_COUNTS
    )


def main(argv: list[str]) -> int:
    rounds = parse_rounds(argv, __doc__, 3)
    # Each round times a different cell on each rank count, and extrapolates to all cells.
    sample = itertools.cycle(CELLS[::7])
    with scratch_folder() as folder:
        built_in, python = (
            case_file(folder, "built-in", built_in_case()),
            case_file(folder, "python", python_case()),
        )
        own_built_in, cold, own_python, warm = time_alternately(
            [
                partial(time_lockstep, built_in),
                lambda: time_torchrun(built_in, [next(sample)]) * len(CELLS),
                partial(time_lockstep, python),
                partial(time_torchrun, built_in, CELLS),
            ],
            rounds,
        )
    for subject, own, targets in (("built-in", own_built_in, (200, 10)), ("Python", own_python, (40, 3))):
        report(
            f"96 cells, {subject}",
            own,
            [("a torchrun for each cell", cold, targets[0]), ("a warm torchrun loop", warm, targets[1])],
        )
    return 0
