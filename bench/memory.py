"""Measures a rank's peak memory with every module tapped, and with only the output tapped."""

import json
import statistics
from pathlib import Path

import h5py  # type: ignore[import-untyped]

from .run_usage import measure_run
from .small_models import Size, Tokens, qwen_image
from .timing import case_file, parse_rounds, scratch_folder

# Blocks, and rows of 32 image tokens.
MODELS = {"2 blocks, 512 tokens": (2, 16), "ten times the depth": (20, 16), "ten times the tokens": (2, 160)}
BATCH = 2
# This makes glibc mmap each tensor, so fragmentation does not inflate the peak of the model and a forward.
NO_FRAGMENTATION = {"MALLOC_MMAP_THRESHOLD_": "65536"}


def tap_megabytes(run: Path) -> list[float]:
    """Returns the size of each tap of a variant's forward."""
    with h5py.File(
        run / json.loads((run / "run.json").read_text())["combinations"][0]["activations"]
    ) as file:
        return [BATCH * tap.nbytes / 1e6 for tap in file["samples/0/taps"].values()]


def main(argv: list[str]) -> int:
    rounds = parse_rounds(argv, __doc__, 1)
    for name, (blocks, rows) in MODELS.items():
        case = qwen_image(Size(blocks, heads=2, head_dim=128), Tokens(rows, 32, 64, (64,)))
        case |= {"store": "all", "matrix": {"batch": BATCH, "layout": [{}, {"ulysses": 2}]}}
        peaks = []
        with scratch_folder() as folder:
            for taps, variables in ((["output"], NO_FRAGMENTATION), ("all", {})):
                file = case_file(folder, "case", case | {"taps": taps})
                runs = [measure_run(file, **variables) for _ in range(rounds)]
                peaks.append(statistics.median(run.rank_megabytes for run in runs))
            sizes = tap_megabytes(folder / "case")
        bare, tapped = peaks
        print(
            f"{name}: {tapped:.0f} MB with all taps, {bare:.0f} MB with the output alone;"
            f" the largest tap has {max(sizes):.1f} MB, and all of a forward {sum(sizes):.0f} MB",
            flush=True,
        )
    return 0
