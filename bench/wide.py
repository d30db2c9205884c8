"""Times the check of a Python model of width 3,072 with 1 GB of taps, against running it bare."""

import json
import re
import shutil
import statistics
import sys
from functools import partial
from pathlib import Path

from .run_usage import measure_run
from .small_models import Case
from .timing import (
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
from .wide_model import CHANNELS, DEPTH, TOKENS

COMBINATIONS = 6
MODEL = ROOT / "bench/wide_model.py"
VARIABLES = {
    "GLOO_SOCKET_IFNAME": "lo",
    "CUDA_VISIBLE_DEVICES": "",
    "PYTHONPATH": f"{ROOT}:{ROOT / 'python'}",
}
RUN_LINE = re.compile(r"this run took ([\d.]+) s, in which this rank waited ([\d.]+) s")
SHARD_LINE = re.compile(
    r"measured (\d+) bytes of its own shards in ([\d.]+) s, which gave (\d+) bytes of sums"
)


def wide_case(layouts: list[Case], **keys: object) -> Case:
    model = {
        "python": f"{MODEL}:Wide",
        "config": {"depth": DEPTH},
        "parallelize": f"{MODEL}:parallelize",
        "interpreter": sys.executable,
    }
    inputs = {"x": {"shape": ["batch", TOKENS, CHANNELS]}}
    return {
        "model": model,
        "inputs": inputs,
        "samples": 1,
        "store": "none",
        "matrix": {"layout": layouts},
        **keys,
    }


def found_in_logs(folder: Path, line: re.Pattern[str]) -> list[list[tuple[float, ...]]]:
    """For each rank, the numbers of each such line."""
    logs = sorted(folder.glob("logs/rank-*.log"))
    return [[tuple(map(float, each)) for each in line.findall(log.read_text())] for log in logs]


def one_more_combination(folder: Path, waits: list[float], **keys: object) -> float:
    """The whole time of a combination that is not the first, from its worker's start to its file."""
    layouts: list[Case] = [{"sp": 2, "options": {"copy": copy}} for copy in range(COMBINATIONS)]
    run = measure_run(case_file(folder, "wide", wide_case(layouts, **keys)))
    by_rank = [runs[1 - COMBINATIONS :] for runs in found_in_logs(run.folder, RUN_LINE)]
    waits.append(max(sum(waited for _, waited in runs) / sum(took for took, _ in runs) for runs in by_rank))
    return max(statistics.mean(took for took, _ in runs) for runs in by_rank)


def bare(work: str) -> float:
    launch = [*TORCHRUN, "--nproc-per-node", "2"]
    return float(output_of(*launch, "-m", "bench.peers.wide_forward", work, env=VARIABLES))


def script(kind: str, recording: Path | None) -> float:
    command = [sys.executable, "-m", "bench.peers.sampling_script", kind, recording or ""]
    seconds = time_call(partial(output_of, *command, env=VARIABLES))
    if recording:
        shutil.rmtree(recording)
    return seconds


def report_combinations(folder: Path, rounds: int) -> None:
    waits: list[float] = []
    none, failures, forward, backward, step = time_alternately(
        [
            partial(one_more_combination, folder, waits),
            partial(one_more_combination, folder, [], store="failures"),
            partial(bare, "forward"),
            partial(one_more_combination, folder, [], backward={"unreduced": ["sp"]}),
            partial(bare, "step"),
        ],
        rounds,
    )
    report("one more combination, store: none", none, [("the bare forward", forward, 1 / 4)])
    wait = statistics.median(waits)
    print(
        f"  the idlest rank waits {wait:.0%} of the time; target 15%: {'met' if wait <= 0.15 else 'MISSED'}"
    )
    report("the same with store: failures", failures, [("store: none", none, 0.95)])
    report("the same with backward", backward, [("the bare training step", step, 1 / 4)])


def report_ranks(folder: Path) -> None:
    for ranks in (2, 4, 8):
        run = measure_run(
            case_file(folder, "ranks", wide_case([{"sp": ranks, "options": {"copy": 0}}, {"sp": ranks}]))
        )
        measured, seconds, sums = map(
            max, zip(*(runs[-1] for runs in found_in_logs(run.folder, SHARD_LINE)), strict=True)
        )
        print(
            f"{ranks} ranks: each measures {measured / 1e6:.0f} MB in {seconds:.3f} s of CPU, "
            f"and sends {sums / 1e6:.2f} MB"
        )


def report_rerun(folder: Path, rounds: int) -> None:
    case = case_file(folder, "rerun", wide_case([{"sp": 2}]))
    cache = ("--cache", str(folder / "cache"))
    measure_run(case, *cache)

    def rerun() -> float:
        run = measure_run(case, *cache)
        assert len(json.loads((run.folder / "run.json").read_text())["cached"]) == 3
        return run.seconds

    cached, whole = time_alternately([rerun, lambda: measure_run(case).seconds], rounds)
    report("a rerun of one cell with --cache, which runs only that cell", cached, [("no cache", whole, 1)])


def main(argv: list[str]) -> int:
    rounds = parse_rounds(argv, __doc__, 3)
    with scratch_folder() as folder:
        report_combinations(folder, rounds)
        report_ranks(folder)
        for kind in ("wide", "qwen"):
            scripts = [partial(script, kind, folder / "recording"), partial(script, kind, None)]
            recorded, plain = time_alternately([*scripts], rounds)
            report(f"lockstep.record in a {kind} script", recorded, [("the bare script", plain, 1 / 2)])
        report_rerun(folder, rounds)
    return 0
