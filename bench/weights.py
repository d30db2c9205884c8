"""Times generating one random bfloat16 weight of 64M elements, on one thread."""

import statistics

from .timing import native_timer, parse_rounds

ELEMENTS = 64 << 20


def main(argv: list[str]) -> int:
    rounds = parse_rounds(argv, __doc__, 5)
    with native_timer("weights", ELEMENTS) as timed:
        rates = [ELEMENTS / 1e6 / timed("draw")() for _ in range(rounds)]
    print(
        f"random weights: {statistics.median(rates):.0f} million a second"
        f" ({min(rates):.0f} to {max(rates):.0f} in {rounds} rounds)",
        flush=True,
    )
    return 0
