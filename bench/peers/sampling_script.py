"""A user's script, with or without `lockstep.record`: `sampling_script.py wide|qwen [FOLDER]`."""

import contextlib
import sys
from typing import Any

import lockstep
import torch

from bench.wide_model import CHANNELS, DEPTH, TOKENS, Wide


def qwen_image() -> tuple[Any, dict[str, Any]]:
    import diffusers

    library: Any = diffusers
    inputs = {
        "hidden_states": torch.randn(1, 256, 64),
        "encoder_hidden_states": torch.randn(1, 32, 3584),
        "timestep": torch.rand(1),
        "img_shapes": [[(1, 16, 16)]],
    }
    return library.QwenImageTransformer2DModel(num_layers=1), inputs


def main(kind: str, folder: str = "") -> None:
    torch.set_num_threads(1)
    model, inputs = (Wide(DEPTH), {"x": torch.randn(1, TOKENS, CHANNELS)}) if kind == "wide" else qwen_image()
    with torch.no_grad(), lockstep.record(model, folder) if folder else contextlib.nullcontext():
        model(**inputs)


if __name__ == "__main__":
    main(*sys.argv[1:])
