"""The model of the test scripts, and the ways in which they share it out."""

import torch
import torch.distributed as dist
from torch import nn


def rank_and_size():
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def gather(shard, dim):
    rank, size = rank_and_size()
    shards = [torch.empty_like(shard) for _ in range(size)]
    if size > 1:
        dist.all_gather(shards, shard.contiguous())
    shards[rank] = shard
    return list(shards) if dim is None else torch.cat(shards, dim)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(16), nn.Linear(16, 32), nn.Linear(32, 16)

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).tanh())


class Net(nn.Module):
    def __init__(self, finish=lambda x: x):
        super().__init__()
        self.embed, self.head, self.finish = nn.Linear(8, 16), nn.Linear(16, 8), finish
        self.blocks = nn.ModuleList(Block() for _ in range(2))

    def forward(self, x):
        x = x if self.embed is None else self.embed(x)
        for block in self.blocks:
            x = block(x)
        return x if self.head is None else self.finish(self.head(x))
