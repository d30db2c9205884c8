"""A model with the activations of a real transformer and almost none of its arithmetic, as on a GPU."""

from typing import Any

import torch
import torch.distributed as dist
from torch import nn

WIDTH, RANK, CHANNELS = 3072, 16, 64
# These give 1 GB of taps in float32.
DEPTH, TOKENS = 10, 2048


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.down = nn.Linear(WIDTH, RANK)
        self.up = nn.Linear(RANK, WIDTH)
        self.act = nn.GELU()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = x + self.act(self.up(self.down(self.norm(x))))
        return result


class GatherTokens(torch.autograd.Function):
    @staticmethod
    def forward(_context: Any, x: torch.Tensor) -> torch.Tensor:
        parts = [torch.empty_like(x) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, x.contiguous())
        return torch.cat(parts, 1)

    @staticmethod
    def backward(_context: Any, *gradients: torch.Tensor) -> torch.Tensor:
        return gradients[0].chunk(dist.get_world_size(), 1)[dist.get_rank()]


class Wide(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        self.embed = nn.Linear(CHANNELS, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(depth))
        self.head = nn.Linear(WIDTH, CHANNELS)
        self.shards_tokens = False

    def forward(self, x: torch.Tensor) -> Any:
        if self.shards_tokens:
            x = x.chunk(dist.get_world_size(), 1)[dist.get_rank()]
        x = self.embed(x)
        for block in self.blocks:
            x = block(x)
        x = self.head(x)
        gather: Any = GatherTokens.apply
        return gather(x) if self.shards_tokens else x


def parallelize(model: Wide, _mesh: object = None, _options: object = None) -> None:
    model.shards_tokens = True
