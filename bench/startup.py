"""Times `--help`, and `plan` on 10,000 combinations."""

import statistics
from functools import partial

from .small_models import SIZES, TOKENS, qwen_image
from .timing import (
    LOCKSTEP,
    case_file,
    output_of,
    parse_rounds,
    scratch_folder,
    seconds_text,
    time_alternately,
    time_call,
)


def main(argv: list[str]) -> int:
    rounds = parse_rounds(argv, __doc__, 9)
    matrix = {
        "seed": list(range(500)),
        "dtype": ["float32", "bfloat16"],
        "batch": [1, 2],
        "layout": [{}, {"tp": 2}, {"sp": 2}, {"ulysses": 2}, {"ring": 2}],
    }
    with scratch_folder() as folder:
        case = case_file(folder, "many", qwen_image(SIZES["small"], TOKENS["even"]) | {"matrix": matrix})
        works = [("--help", ["--help"], 0.05), ("plan on 10,000 combinations", ["plan", str(case)], 1.0)]
        commands = [partial(output_of, LOCKSTEP, *words) for _, words, _ in works]
        all_times = time_alternately([partial(time_call, command) for command in commands], rounds)
    for (work, _, limit), times in zip(works, all_times, strict=True):
        median = statistics.median(times)
        print(
            f"{work}: {seconds_text(median)} ({seconds_text(min(times))} to {seconds_text(max(times))});"
            f" target under {seconds_text(limit)}: {'met' if median < limit else 'MISSED'}"
        )
    return 0
