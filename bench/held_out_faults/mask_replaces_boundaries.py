"""Gated linear attention on samples packed into one row, with their boundaries and a mask of ones.

The bug derives the boundaries from the mask even when they are given, so the state runs on into the next
sample.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def linear_attention(q: Tensor, k: Tensor, v: Tensor, gate: Tensor, boundaries: Tensor) -> Tensor:
    positions = torch.arange(len(q), device=q.device)
    segments = torch.bucketize(positions, boundaries, right=True)
    visible = (segments[:, None] == segments) & (positions[:, None] >= positions)
    total = F.logsigmoid(gate).cumsum(0) / 8
    decay = (total - total.T).masked_fill(~visible, -torch.inf).exp()
    return (q @ k.T * decay / q.shape[-1]) @ v


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(32)
        self.in_proj = nn.Linear(32, 97)
        self.o_proj = nn.Linear(32, 32)
        self.bug = False

    def forward(self, x: Tensor, mask: Tensor, boundaries: Tensor | None) -> Tensor:
        if boundaries is None or self.bug:
            boundaries = F.pad(mask.sum(1).cumsum(0), (1, 0))
        q, k, v, gate = self.in_proj(self.norm(x))[mask].split(32, -1)
        out = torch.zeros_like(x)
        out[mask] = linear_attention(q, k, v, gate, boundaries)
        result: Tensor = x + self.o_proj(out)
        return result


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(50, 32)
        self.layers = nn.ModuleList(Layer() for _ in range(2))
        self.head = nn.Linear(32, 50)
        self.packed = False

    def forward(self, ids: Tensor) -> Tensor:
        batch, length = ids.shape
        boundaries = None
        if self.packed:
            boundaries = length * torch.arange(batch + 1, device=ids.device)
            ids = ids.reshape(1, -1)
        mask = torch.ones_like(ids, dtype=torch.bool)
        x = self.embed(ids)
        for layer in self.layers:
            x = layer(x, mask, boundaries)
        logits: Tensor = self.head(x)
        return logits.view(batch, length, -1)


def pack(model: Net, bug: bool) -> None:
    model.packed = True
    for module in model.modules():
        if isinstance(module, Layer):
            module.bug = bug
