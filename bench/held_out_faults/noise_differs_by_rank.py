"""A context-parallel sampler in two stages, which upsamples the latents and adds fresh noise between them.

The bug draws that noise without the request's generator, so each rank goes on from other latents.
"""

from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

CP = SimpleNamespace(group=None, size=1, rank=0, bug=False)
STEPS = 2


def gather_tokens(x: Tensor) -> Tensor:
    parts = [torch.empty_like(x) for _ in range(CP.size)]
    dist.all_gather(parts, x, group=CP.group)
    return torch.cat(parts, 1)


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.proj_in = nn.Linear(8, 32)
        self.norm = nn.LayerNorm(32)
        self.to_q = nn.Linear(32, 32)
        self.to_kv = nn.Linear(32, 64)
        self.proj_out = nn.Linear(32, 8)

    def forward(self, latents: Tensor, time: float) -> Tensor:
        x = self.proj_in(latents.chunk(CP.size, 1)[CP.rank]) + time
        hidden = self.norm(x)
        k, v = gather_tokens(self.to_kv(hidden)).chunk(2, -1)
        x = x + F.scaled_dot_product_attention(self.to_q(hidden), k, v)
        return gather_tokens(self.proj_out(x))


def renoise(latents: Tensor, generator: torch.Generator) -> Tensor:
    source = None if CP.bug else generator
    noise = torch.randn(latents.shape[1:], generator=source, dtype=torch.float32)
    return 0.8 * latents + 0.6 * noise.to(latents)


class Sampler(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.transformer = Transformer()

    def denoise(self, latents: Tensor) -> Tensor:
        for index in range(STEPS):
            latents = latents - self.transformer(latents, 1 - index / STEPS) / STEPS
        return latents

    def forward(self, latents: Tensor) -> Tensor:
        generator = torch.Generator().manual_seed(7)
        coarse = self.denoise(latents)
        start = renoise(coarse.repeat_interleave(2, 1), generator)
        return self.denoise(start)


def parallelize(model: Sampler, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    CP.group = mesh["sp"].get_group()
    CP.size = mesh["sp"].size()
    CP.rank = mesh["sp"].get_local_rank()
    CP.bug = options.get("bug", False)
