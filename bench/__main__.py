"""`./dev bench [NAME…]` runs the speed benchmarks; `./dev bench NAME [ARG…]` runs any one with its flags."""

import importlib
import itertools
import sys

SPEED = [
    "startup",
    "statistics",
    "writing",
    "diff",
    "sweep",
    "wide",
    "forward",
    "memory",
    "training_memory",
    "large_model",
    "growth",
    "busy",
    "weights",
    "alignment",
]
OTHERS = ["verdicts", "patterns", "lines", "zoo"]


def main(argv: list[str]) -> int:
    names = list(itertools.takewhile((SPEED + OTHERS).__contains__, argv)) if argv else SPEED
    flags = argv[len(names) :]
    if not names or (flags and len(names) > 1):
        print(f"{__doc__}\nspeed: {' '.join(SPEED)}\nothers: {' '.join(OTHERS)}", file=sys.stderr)
        return 0 if argv in (["-h"], ["--help"]) else 2
    codes: list[int] = [importlib.import_module(f"bench.{name}").main(flags) for name in names]
    return max(codes)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
