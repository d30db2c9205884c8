"""Ulysses attention on a sequence that is padded to a multiple of the ranks, with two attention back ends.

The bug is in the fused back end, which accepts the mask of the filler tokens and does not apply it.
"""

from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

SP = SimpleNamespace(group=None, size=1, rank=0, fused=False, bug=False)


def exchange(x: Tensor, scatter: int, gather: int) -> Tensor:
    sent = torch.stack(x.chunk(SP.size, scatter)).contiguous()
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent, group=SP.group)
    return torch.cat(received.unbind(), gather)


def eager_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    scores = q @ k.mT * q.shape[-1] ** -0.5
    weights: Tensor = scores.masked_fill(~mask, -torch.inf).softmax(-1)
    return weights @ v


def fused_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    if not SP.bug:
        k, v = k[:, :, mask], v[:, :, mask]
    return F.scaled_dot_product_attention(q, k, v)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(32)
        self.to_qkv = nn.Linear(32, 96)
        self.to_out = nn.Linear(32, 32)
        self.ffn = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        qkv = self.to_qkv(self.norm(x)).unflatten(-1, (4, 24)).transpose(1, 2)
        q, k, v = exchange(qkv, 1, 2).chunk(3, -1)
        attend = fused_attention if SP.fused else eager_attention
        out = exchange(attend(q, k, v, mask), 2, 1)
        x = x + self.to_out(out.transpose(1, 2).flatten(2))
        result: Tensor = x + self.ffn(x)
        return result


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patch_embedding = nn.Linear(8, 32)
        self.blocks = nn.ModuleList(Block() for _ in range(2))
        self.head = nn.Linear(32, 8)

    def forward(self, latents: Tensor) -> Tensor:
        length = latents.shape[1]
        x = F.pad(self.patch_embedding(latents), (0, 0, 0, -length % SP.size))
        mask = torch.arange(x.shape[1], device=x.device) < length
        x = x.chunk(SP.size, 1)[SP.rank]
        for block in self.blocks:
            x = block(x, mask)
        local = self.head(x)
        parts = [torch.empty_like(local) for _ in range(SP.size)]
        dist.all_gather(parts, local, group=SP.group)
        return torch.cat(parts, 1)[:, :length]


def parallelize(model: Net, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    SP.group = mesh["ulysses"].get_group()
    SP.size = mesh["ulysses"].size()
    SP.rank = mesh["ulysses"].get_local_rank()
    SP.fused = True
    SP.bug = options.get("bug", False)
