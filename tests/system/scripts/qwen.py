"""diffusers' QwenImage in bfloat16, with the Ulysses of diffusers or cache-dit: torchrun qwen.py"""

import argparse
import contextlib

import torch
import torch.distributed as dist
from diffusers import ContextParallelConfig, QwenImageTransformer2DModel

parser = argparse.ArgumentParser()
parser.add_argument("--cache-dit", action="store_true")
parser.add_argument("--no-mask", action="store_true")
parser.add_argument("--record")
parser.add_argument("--jitter", action="store_true")
arguments = parser.parse_args()

dist.init_process_group("gloo")
torch.manual_seed(0)
model = QwenImageTransformer2DModel(
    in_channels=16,
    out_channels=4,
    num_layers=2,
    attention_head_dim=16,
    num_attention_heads=4,
    joint_attention_dim=16,
    axes_dims_rope=(8, 4, 4),
).to(torch.bfloat16)
if arguments.cache_dit:
    import cache_dit

    cache_dit.enable_cache(
        model, parallelism_config=cache_dit.ParallelismConfig(ulysses_size=dist.get_world_size())
    )
elif dist.get_world_size() > 1:
    model.enable_parallelism(config=ContextParallelConfig(ulysses_degree=dist.get_world_size()))
latents, prompt = torch.randn(2, 16, 16).bfloat16(), torch.randn(2, 8, 16).bfloat16()
mask = None if arguments.no_mask else torch.arange(8) < torch.tensor([[2], [6]])

recording = contextlib.nullcontext()
if arguments.record:
    import lockstep

    recording = lockstep.record(model, arguments.record, jitter=arguments.jitter)
with recording, torch.no_grad():
    for timestep in (1.0, 0.5):
        (velocity,) = model(
            hidden_states=latents,
            encoder_hidden_states=prompt,
            encoder_hidden_states_mask=mask,
            timestep=torch.full((2,), timestep, dtype=torch.bfloat16),
            img_shapes=[[(1, 4, 4)]] * 2,
            return_dict=False,
        )
        latents = latents - velocity / 2
dist.barrier()
dist.destroy_process_group()
