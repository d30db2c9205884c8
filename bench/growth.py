"""Measures time and memory per combination, for sweeps of 100 to 10,000 combinations."""

import statistics

from .run_usage import measure_run
from .small_models import TOKENS, Size, qwen_image
from .timing import case_file, parse_rounds, scratch_folder

MATRIX = {"batch": [1, 2], "layout": [{}, {"tp": 2}, {"sp": 2}, {"ulysses": 2}, {"ring": 2}]}
CELLS_PER_SEED = 10


def main(argv: list[str]) -> int:
    rounds = parse_rounds(argv, __doc__, 1)
    for count in (100, 1000, 10_000):
        matrix = MATRIX | {"seed": list(range(count // CELLS_PER_SEED))}
        case = qwen_image(Size(blocks=1), TOKENS["even"]) | {"matrix": matrix, "store": "failures"}
        with scratch_folder() as folder:
            runs = [measure_run(case_file(folder, "case", case)) for _ in range(rounds)]
        middle = statistics.median_low(run.seconds for run in runs)
        run = next(run for run in runs if run.seconds == middle)
        each = 1000 / run.combinations
        print(
            f"{run.combinations} combinations: {run.seconds:.1f} s;"
            f" each {run.working_seconds * each:.1f} ms once the ranks are up,"
            f" and {run.supervisor_cpu_seconds * each:.2f} ms of the supervisor's CPU;"
            f" at most {run.rank_megabytes:.0f} MB in a rank"
            f" and {run.supervisor_megabytes:.0f} MB in the supervisor",
            flush=True,
        )
    return 0
