"""Ulysses attention on tensors that have the sequence first.

The bug unpacks the second all-to-all with the shape of the batch-first layout, which has as many elements.
"""

from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

SP = SimpleNamespace(group=None, size=1, rank=0, bug=False)


def all_to_all(x: Tensor) -> Tensor:
    sent = x.contiguous()
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent, group=SP.group)
    return received


def scatter_heads(x: Tensor) -> Tensor:
    parts = x.unflatten(2, (SP.size, -1)).permute(2, 0, 1, 3, 4)
    return all_to_all(parts).flatten(0, 1)


def gather_heads(x: Tensor) -> Tensor:
    length, batch, heads, width = x.shape
    shape = (length // SP.size, batch, heads * SP.size, width)
    if SP.bug:
        shape = (batch, length * SP.size, heads // SP.size, width)
    parts = all_to_all(x.unflatten(0, (SP.size, -1)))
    return parts.permute(1, 2, 0, 3, 4).reshape(shape)


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(32)
        self.qkv = nn.Linear(32, 96)
        self.dense = nn.Linear(32, 32)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.norm(x)).unflatten(-1, (4, 24))
        q, k, v = scatter_heads(qkv).permute(1, 2, 0, 3).chunk(3, -1)
        context = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        context = gather_heads(context.permute(2, 0, 1, 3))
        context = context.movedim(1, 0).reshape(x.shape[1], x.shape[0], 32)
        result: Tensor = self.dense(context.transpose(0, 1))
        return result


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.proj_in = nn.Linear(16, 32)
        self.layers = nn.ModuleList(Attention() for _ in range(2))
        self.proj_out = nn.Linear(32, 16)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.proj_in(x.transpose(0, 1).chunk(SP.size)[SP.rank])
        for layer in self.layers:
            hidden = hidden + layer(hidden)
        local = self.proj_out(hidden)
        parts = [torch.empty_like(local) for _ in range(SP.size)]
        dist.all_gather(parts, local, group=SP.group)
        return torch.cat(parts).transpose(0, 1)


def parallelize(model: Net, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    SP.group = mesh["ulysses"].get_group()
    SP.size = mesh["ulysses"].size()
    SP.rank = mesh["ulysses"].get_local_rank()
    SP.bug = options.get("bug", False)
