"""A prefill in micro-batches that share one KV cache.

The bug takes an allocated cache for a decode step, so later micro-batches rotate every query as the last.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def rotary_table(length: int, like: Tensor) -> Tensor:
    frequencies = 100.0 ** (-torch.arange(4, device=like.device, dtype=like.dtype) / 4)
    angles = torch.outer(torch.arange(length, device=like.device, dtype=like.dtype), frequencies)
    return torch.cat([angles, angles], -1)


def apply_rotary(x: Tensor, angles: Tensor) -> Tensor:
    cos = angles.cos()
    sin = angles.sin()
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(32)
        self.qkv_proj = nn.Linear(32, 96)
        self.o_proj = nn.Linear(32, 32)
        self.bug = False

    def forward(
        self, x: Tensor, table: Tensor, cache: dict[nn.Module, Tensor], rows: slice, batch: int
    ) -> Tensor:
        qkv = self.qkv_proj(self.norm(x))
        qkv = qkv.unflatten(-1, (3, 4, 8)).permute(2, 0, 3, 1, 4)
        end = x.shape[1]
        first_step = self not in cache
        if first_step:
            cache[self] = x.new_zeros(2, batch, 4, len(table), 8)
        cache[self][:, rows, :, :end] = qkv[1:]
        k, v = cache[self][:, rows, :, :end]
        q_angles = table[end - 1 : end] if self.bug and not first_step else table[:end]
        q = apply_rotary(qkv[0], q_angles)
        k = apply_rotary(k, table[:end])
        out = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        result: Tensor = self.o_proj(out.transpose(1, 2).flatten(2))
        return result


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(50, 32)
        self.layers = nn.ModuleList(Attention() for _ in range(2))
        self.head = nn.Linear(32, 50)
        self.micro_batch: int | None = None

    def forward(self, ids: Tensor) -> Tensor:
        table = rotary_table(16, self.head.weight)
        size = self.micro_batch or len(ids)
        cache: dict[nn.Module, Tensor] = {}
        logits = []
        for start in range(0, len(ids), size):
            rows = slice(start, start + size)
            x = self.embed(ids[rows])
            for layer in self.layers:
                x = x + layer(x, table, cache, rows, len(ids))
            logits.append(self.head(x))
        return torch.cat(logits)


def use_micro_batches(model: Net, bug: bool) -> None:
    model.micro_batch = 2
    for module in model.modules():
        if isinstance(module, Attention):
            module.bug = bug
