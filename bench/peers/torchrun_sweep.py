"""Checks cells of a small QwenImage sweep under torchrun: `torchrun_sweep.py CASE SEED,DTYPE,BATCH…`.

Ulysses takes all of the ranks. Each cell gets a reference and an oracle, and only outputs are compared.
"""

import copy
import json
import os
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import diffusers
import torch
import torch.distributed as dist

DIFFUSERS: Any = diffusers
SAMPLES = 4


def forward(model: Any, inputs: dict[str, torch.Tensor], shapes: object, batch: int) -> torch.Tensor:
    outputs = []
    for first in range(0, SAMPLES, batch):
        part = {name: tensor[first : first + batch] for name, tensor in inputs.items()}
        part = {
            name: each.to(model.dtype) if each.is_floating_point() else each for name, each in part.items()
        }
        outputs.append(model(**part, img_shapes=[shapes] * batch, return_dict=False)[0])
    return torch.cat(outputs).double()


def check(case: dict[str, Any], seed: int, dtype: torch.dtype, batch: int) -> None:
    config, image, text = case["model"]["config"], case["dims"]["image"], case["dims"]["text"]
    shapes = case["inputs"]["img_shapes"]["per_sample"][0]
    torch.manual_seed(seed)
    model = DIFFUSERS.QwenImageTransformer2DModel(**config).to(dtype).eval()
    lengths = torch.tensor([text["lengths"][i % len(text["lengths"])] for i in range(SAMPLES)])
    inputs = {
        "hidden_states": torch.randn(SAMPLES, image, config["in_channels"]).to(dtype),
        "encoder_hidden_states": torch.randn(SAMPLES, text["size"], config["joint_attention_dim"]).to(dtype),
        "encoder_hidden_states_mask": torch.arange(text["size"]) < lengths[:, None],
        "timestep": torch.rand(SAMPLES).to(dtype),
    }
    if dist.get_rank() == 0:
        reference = forward(model, inputs, shapes, 1)
        wide = torch.float64 if dtype == torch.float32 else torch.float32
        oracle = forward(copy.deepcopy(model).to(wide), inputs, shapes, 1)
    if dist.get_world_size() > 1:
        # diffusers takes its device from how torch was built.
        with mock.patch.object(torch._C, "_get_accelerator", return_value=torch.device("cpu")):
            model.enable_parallelism(
                config=DIFFUSERS.ContextParallelConfig(ulysses_degree=dist.get_world_size())
            )
    variant = forward(model, inputs, shapes, batch)
    if dist.get_rank() == 0:
        noise = max((reference - oracle).norm(), torch.finfo(dtype).eps * oracle.norm())
        assert (variant - oracle).norm() <= 10 * noise, (seed, dtype, batch)


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    case = json.loads(Path(sys.argv[1]).read_text())
    with torch.no_grad():
        for cell in sys.argv[2:]:
            seed, dtype, batch = cell.split(",")
            check(case, int(seed), getattr(torch, dtype), int(batch))
    dist.barrier()
    # Gloo's threads sometimes abort an ordinary exit.
    os._exit(0)


if __name__ == "__main__":
    main()
