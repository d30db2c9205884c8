"""Times the search for a map at 4,000 and 40,000 tokens of width 3,072, on one thread."""

import statistics

from .timing import native_timer, parse_rounds

TOKENS = (4_000, 40_000)
SEARCHES = ("rows", "rows and channels", "wrong values")


def main(argv: list[str]) -> int:
    rounds = parse_rounds(argv, __doc__, 3)
    for dtype in ("float32", "bfloat16"):
        seconds: dict[str, list[float]] = {search: [] for search in SEARCHES}
        for tokens in TOKENS:
            with native_timer("alignment", dtype, tokens) as timed:
                for search in SEARCHES:
                    seconds[search].append(statistics.median(timed(search)() for _ in range(rounds)))
        for search, (small, large) in seconds.items():
            print(f"{search}, {dtype}: {small:.2f} s and {large:.2f} s, {large / small:.1f} times as long")
    return 0
