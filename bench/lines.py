"""Counts the faults for which `lockstep explain` shows the right line among its five.

Each case file states its faults in comments: `# fault GLOB: FILE:LINE ...`. GLOB matches the id of one faulty
combination. The lines are the faulty one, and the first that uses its result. A fault that the run does not
report counts as a miss.
"""

import argparse
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.patterns import lockstep

FAULTS = Path(__file__).with_name("reported_faults")
_FAULT = re.compile(r"^# fault (\S+): (.+)$", re.MULTILINE)
# A fault may also hang, and a step of `explain` that does not finish is a miss.
_EXIT_CODES = (0, 1, 3)


def answers_for(case: Path, options: argparse.Namespace) -> Iterator[tuple[bool, dict[str, Any]]]:
    faults = _FAULT.findall(case.read_text())
    only = [word for glob, _ in faults for word in ("--only", glob)] if options.alone else []
    with tempfile.TemporaryDirectory(prefix="lockstep-lines-") as scratch:
        run = Path(scratch, "run")
        if faults:
            lockstep("run", case, "--out", run, *only, codes=_EXIT_CODES)
        for glob, expected in faults:
            answer = lockstep("explain", run, glob, "--steps", options.steps, codes=_EXIT_CODES)
            shown = {f"{Path(each['file']).name}:{each['line']}" for each in answer["lines"] or ()}
            yield not shown.isdisjoint(expected.split()), answer


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="./dev bench lines", description=__doc__)
    parser.add_argument(
        "cases", nargs="*", type=Path, default=[FAULTS], help="case files, or folders of them"
    )
    parser.add_argument(
        "--alone", action="store_true", help="run no passing combination beside the faulty one"
    )
    parser.add_argument("--steps", default="lines,pattern", help="the steps of explain")
    parser.add_argument("--verbose", action="store_true", help="print every answer, not only the misses")
    options = parser.parse_args(argv)
    grades = []
    for path in options.cases:
        for case in sorted(path.rglob("*.yaml")) if path.is_dir() else [path]:
            for is_right, answer in answers_for(case, options):
                grades.append(is_right)
                print("right" if is_right else "MISS ", answer["id"], flush=True)
                if options.verbose or not is_right:
                    print(answer["text"], flush=True)
    print(f"{sum(grades)} of {len(grades)} right")
    return 0 if grades else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
