"""Trains one step with tokens sharded over the ranks. --plain gathers the keys outside autograd."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.nn.functional import all_gather


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.to_q, self.to_kv = nn.Linear(16, 16), nn.Linear(16, 32)

    def forward(self, x):
        own = self.to_kv(x)
        if "--plain" in sys.argv:
            parts = [torch.empty_like(own) for _ in range(dist.get_world_size())]
            dist.all_gather(parts, own)
        else:
            parts = all_gather(own)
        return nn.functional.scaled_dot_product_attention(self.to_q(x), *torch.cat(parts, 1).chunk(2, -1))


dist.init_process_group("gloo")
torch.manual_seed(0)
model, tokens = Attention(), torch.randn(1, 8, 16)
model(tokens.chunk(dist.get_world_size(), 1)[dist.get_rank()]).square().sum().backward()
for parameter in model.parameters():
    if parameter.grad is not None:
        dist.all_reduce(parameter.grad)
