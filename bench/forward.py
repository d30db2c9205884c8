"""Forwards at real width, on one thread in float32: beside diffusers, and with taps beside without."""

import json
import shutil
import statistics
from functools import partial
from pathlib import Path
from typing import Any

import diffusers
import h5py  # type: ignore[import-untyped]
import torch

from .race import LOCKSTEP, Peer, Timed, case_file, output_of, parse_rounds, race, scratch_folder, stopwatch
from .small_models import FAMILIES, Case, Size, Tokens

TOKENS = Tokens(16, 16, 32, (32,))
# Each family's class in diffusers, its heads and text channels, and the widths that don't follow from those.
REAL: dict[str, tuple[str, int, int, dict[str, int]]] = {
    "qwen_image": ("QwenImageTransformer2DModel", 24, 3584, {}),
    "flux2": ("Flux2Transformer2DModel", 24, 7680, {}),
    "mochi": ("MochiTransformer3DModel", 24, 4096, {}),
    "minimax_h3": (
        "MiniMaxH3Transformer3DModel",
        56,
        5120,
        {"hidden_size": 5376, "ffn_dim": 14336, "num_refiner_layers": 0},
    ),
}
FORWARDS = 2


def real_width(family: str) -> Case:
    _, heads, text_channels, widths = REAL[family]
    case = FAMILIES[family](Size(1, heads, 128, text_channels), TOKENS)
    case["model"]["config"] |= widths
    case["inputs"].pop("joint_attention_kwargs.attention_mask", None)
    return case


def run_once(case: Path) -> tuple[Path, dict[str, Any]]:
    """The run's folder, and its one combination."""
    out = case.with_suffix("")
    shutil.rmtree(out, ignore_errors=True)
    (combination,) = json.loads(output_of(LOCKSTEP, "run", case, "--device", "cpu", "--out", out, "--json"))[
        "combinations"
    ]
    return out, combination


def time_bare(case: Path) -> float:
    flags = ["--device", "cpu", "--warmup", 1, "--rounds", FORWARDS, "--peak-tflops", 1, "--json"]
    (side,) = json.loads(output_of(LOCKSTEP, "profile", case, *flags))["sides"]
    return float(side["summary"]["total_ms"]) / 1000


def diffusers_forward(folder: Path, family: str) -> Timed:
    case = real_width(family)
    out, combination = run_once(
        case_file(folder, "inputs", case | {"taps": ["output"], "check": {"rule": "bitwise"}})
    )
    with h5py.File(out / combination["reference"]) as file:
        stored = file["samples/0/inputs"]
        inputs = json.loads(stored.attrs["plain"]) | {
            name: torch.from_numpy(each[()]) for name, each in stored.items()
        }
    model = getattr(diffusers, REAL[family][0])(**case["model"]["config"]).eval()
    forward = partial(stopwatch, partial(model, **inputs))
    forward()
    return lambda: statistics.median(forward() for _ in range(FORWARDS))


def race_taps(folder: Path, rounds: int) -> None:
    # A batch of 2 is judged against the oracle, as a batch of 1 on one rank is not.
    case = case_file(
        folder, "taps", real_width("qwen_image") | {"taps": "blocks", "store": "all", "matrix": {"batch": 2}}
    )
    peer = Peer("the bare forward", partial(time_bare, case), 1 / 1.15)
    race(
        "qwen_image with `taps: blocks`, compared and stored",
        lambda: float(run_once(case)[1]["seconds"]),
        [peer],
        rounds,
    )


def main(argv: list[str]) -> int:
    rounds = parse_rounds(argv, __doc__, 3)
    torch.set_num_threads(1)
    with scratch_folder() as folder, torch.inference_mode():
        for family in REAL:
            ours = partial(time_bare, case_file(folder, family, real_width(family)))
            race(
                f"a forward of {family}",
                ours,
                [Peer("diffusers", diffusers_forward(folder, family), 1)],
                rounds,
            )
        race_taps(folder, rounds)
    return 0
