"""Tensor-parallel attention with ALiBi.

The bug derives the slopes from the number of heads on a rank, as if those were all the heads.
"""

from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

TP = SimpleNamespace(group=None, size=1, rank=0, bug=False)
HEAD_DIM = 4


def alibi_bias(heads: int, length: int, like: Tensor) -> Tensor:
    first, total = (0, heads) if TP.bug else (TP.rank * heads, TP.size * heads)
    exponents = torch.arange(first + 1, first + heads + 1).to(like) * (8 / total)
    slopes = torch.exp2(-exponents)
    positions = torch.arange(length, device=like.device)
    distance = positions[:, None] - positions
    bias = -slopes[:, None, None] * distance
    return bias.masked_fill(distance < 0, -torch.inf)


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(32)
        self.query_key_value = nn.Linear(32, 96, bias=False)
        self.dense = nn.Linear(32, 32, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.query_key_value(self.norm(x)).unflatten(-1, (-1, 3 * HEAD_DIM))
        q, k, v = qkv.transpose(1, 2).chunk(3, -1)
        scores = q @ k.mT / HEAD_DIM**0.5
        scores = scores + alibi_bias(q.shape[1], q.shape[2], q)
        context = scores.softmax(-1) @ v
        result: Tensor = self.dense(context.transpose(1, 2).flatten(2))
        dist.all_reduce(result, group=TP.group)
        return result


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(50, 32)
        self.layers = nn.ModuleList(Attention() for _ in range(2))
        self.head = nn.Linear(32, 50)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.embed(ids)
        for layer in self.layers:
            x = x + layer(x)
        logits: Tensor = self.head(x)
        return logits


def parallelize(model: Net, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    TP.group = mesh["tp"].get_group()
    TP.size = mesh["tp"].size()
    TP.rank = mesh["tp"].get_local_rank()
    TP.bug = options.get("bug", False)
    for module in model.modules():
        if isinstance(module, Attention):
            for linear, axis in ((module.query_key_value, 0), (module.dense, 1)):
                linear.weight.data = linear.weight.data.chunk(TP.size, axis)[TP.rank].clone()
