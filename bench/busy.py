"""Measures the share of time in which two ranks compute, compare or store rather than wait."""

import statistics

from .run_usage import RunUsage, measure_run
from .small_models import Case, Size, Tokens, qwen_image
from .sweep import built_in_case
from .timing import case_file, parse_rounds, scratch_folder


def sweeps() -> dict[str, Case]:
    small = built_in_case()
    larger = qwen_image(Size(blocks=2, heads=8, head_dim=128), Tokens(16, 16, 32, (32,)))
    matrix = {"seed": [0, 1, 2, 3], "batch": [1, 2], "layout": [{}, {"tp": 2}, {"ulysses": 2}]}
    return {
        "the 96 cells": small,
        "its one-rank cells alone": small | {"matrix": small["matrix"] | {"layout": [{}]}},
        "24 cells of width 1,024": larger | {"matrix": matrix, "store": "failures"},
    }


def busy_share(run: RunUsage) -> float:
    """A rank that finishes before the last one counts as idle from then on."""
    busy = [rank.seconds - rank.waited_between_runs - rank.waited_within_runs for rank in run.ranks]
    return statistics.mean(busy) / run.working_seconds


def main(argv: list[str]) -> int:
    rounds = parse_rounds(argv, __doc__, 3)
    for name, case in sweeps().items():
        with scratch_folder() as folder:
            file = case_file(folder, "case", case)
            shares = [busy_share(measure_run(file, "--ranks", "2")) for _ in range(rounds)]
        print(
            f"{name}: busy {statistics.median(shares):.0%}"
            f" ({min(shares):.0%} to {max(shares):.0%} in {rounds} rounds)",
            flush=True,
        )
    return 0
