"""Times float32 forwards at real width on one thread: against diffusers, and with and without taps."""

import json
import shutil
import statistics
from functools import partial
from pathlib import Path
from typing import Any

import diffusers
import h5py  # type: ignore[import-untyped]
import torch

from .small_models import FAMILIES, Case, Size, Tokens
from .timing import (
    LOCKSTEP,
    Peer,
    Timed,
    case_file,
    compare_speed,
    output_of,
    parse_rounds,
    scratch_folder,
    time_call,
)

TOKENS = Tokens(16, 16, 32, (32,))
# By family: its class in diffusers, its heads, its text channels, and any other widths.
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
    """Returns the run's folder and its one combination."""
    out = case.with_suffix("")
    shutil.rmtree(out, ignore_errors=True)
    (combination,) = json.loads(output_of(LOCKSTEP, "run", case, "--device", "cpu", "--out", out, "--json"))[
        "combinations"
    ]
    return out, combination


def time_untapped(case: Path) -> float:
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
    forward = partial(time_call, partial(model, **inputs))
    forward()
    return lambda: statistics.median(forward() for _ in range(FORWARDS))


def time_taps(folder: Path, rounds: int, warm_up: bool) -> None:
    # A batch of 2 is compared against the oracle; a batch of 1 on one rank would not be.
    keys = {"taps": "blocks", "store": "all", "matrix": {"batch": 2}, "check": {"warm_up": warm_up}}
    case = case_file(folder, "warm" if warm_up else "cold", real_width("qwen_image") | keys)
    peer = Peer("the bare forward", partial(time_untapped, case), 1 / 1.15)
    compare_speed(
        f"qwen_image with `taps: blocks`, compared and stored, {'with' if warm_up else 'without'} a warm-up",
        lambda: float(run_once(case)[1]["seconds"]),
        [peer],
        rounds,
    )


def main(argv: list[str]) -> int:
    rounds = parse_rounds(argv, __doc__, 3)
    torch.set_num_threads(1)
    with scratch_folder() as folder, torch.inference_mode():
        for family in REAL:
            ours = partial(time_untapped, case_file(folder, family, real_width(family)))
            compare_speed(
                f"a forward of {family}",
                ours,
                [Peer("diffusers", diffusers_forward(folder, family), 1)],
                rounds,
            )
        for warm_up in (True, False):
            time_taps(folder, rounds, warm_up)
    return 0
