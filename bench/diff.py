"""Times `lockstep diff` on two activation files of 1 GB that differ only by rounding."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

from .small_models import Size, Tokens, qwen_image
from .timing import (
    LOCKSTEP,
    Peer,
    case_file,
    compare_speed,
    output_of,
    parse_rounds,
    scratch_folder,
    time_call,
)

TOLERANCE = "1e-3"


def run_h5diff(program: str, files: list[Path]) -> None:
    # h5diff exits 1 because it also compares the checksum attributes, which do differ.
    assert "dataset:" not in output_of(program, "-d", TOLERANCE, *files, "/samples", expect=1)


def main(argv: list[str]) -> int:
    rounds = parse_rounds(argv, __doc__, 5)
    h5diff = shutil.which("h5diff", path=str(Path(sys.executable).parent)) or shutil.which("h5diff")
    if h5diff is None:
        raise SystemExit("this benchmark needs h5diff, from HDF5's tools")
    case = qwen_image(Size(blocks=4, heads=2, head_dim=128), Tokens(32, 32, 64, (64,)))
    case |= {"samples": 9, "store": "all", "check": {"rule": "allclose", "atol": float(TOLERANCE), "rtol": 0}}
    case["matrix"] = {"layout": [{"tp": 2}, {"ulysses": 2}]}
    with scratch_folder() as folder:
        run = json.loads(
            output_of(LOCKSTEP, "run", case_file(folder, "large", case), "--out", folder / "run", "--json")
        )
        files = [folder / "run" / each["activations"] for each in run["combinations"]]
        ours = partial(
            output_of, LOCKSTEP, "diff", *files, "--rule", "allclose", "--atol", TOLERANCE, "--rtol", 0
        )
        theirs = partial(run_h5diff, h5diff, files)
        work = f"diff of two files of {files[0].stat().st_size / 1e9:.2f} GB"
        compare_speed(
            work, partial(time_call, ours), [Peer("h5diff -d", partial(time_call, theirs), 5)], rounds
        )
    return 0
