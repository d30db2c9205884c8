"""Time and memory for each combination, from 100 to 10,000 of them."""

import statistics

from .footprint import footprint_of
from .race import case_file, parse_rounds, scratch_folder
from .small_models import TOKENS, Size, qwen_image

MATRIX = {"batch": [1, 2], "layout": [{}, {"tp": 2}, {"sp": 2}, {"ulysses": 2}, {"ring": 2}]}
CELLS_OF_A_SEED = 10


def main(argv: list[str]) -> int:
    rounds = parse_rounds(argv, __doc__, 1)
    for count in (100, 1000, 10_000):
        matrix = MATRIX | {"seed": list(range(count // CELLS_OF_A_SEED))}
        case = qwen_image(Size(blocks=1), TOKENS["even"]) | {"matrix": matrix, "store": "failures"}
        with scratch_folder() as folder:
            runs = [footprint_of(case_file(folder, "case", case)) for _ in range(rounds)]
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
