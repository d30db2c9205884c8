"""Attention whose scores are also divided by the layer's number, with an eager and a fused path.

The bug leaves the fused kernel at its default scale, which is right only in the first layer.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

HEAD_DIM = 8


class Attention(nn.Module):
    def __init__(self, index: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(32, 96)
        self.proj = nn.Linear(32, 32)
        self.scale: float = HEAD_DIM**-0.5 / (index + 1)
        self.fused = False
        self.bug = False

    def eager_attention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores = q @ k.mT * self.scale
        future = torch.ones_like(scores, dtype=torch.bool).triu(1)
        return scores.masked_fill(future, -torch.inf).softmax(-1) @ v

    def fused_attention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scale = None if self.bug else self.scale
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, -1, HEAD_DIM)).permute(2, 0, 3, 1, 4)
        attend = self.fused_attention if self.fused else self.eager_attention
        out = attend(q, k, v)
        result: Tensor = self.proj(out.transpose(1, 2).flatten(2))
        return result


class Block(nn.Module):
    def __init__(self, index: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(32)
        self.attn = Attention(index)
        self.mlp = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(self.norm(x))
        result: Tensor = x + self.mlp(x)
        return result


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(50, 32)
        self.blocks = nn.Sequential(*(Block(index) for index in range(3)))
        self.head = nn.Linear(32, 50)

    def forward(self, ids: Tensor) -> Tensor:
        logits: Tensor = self.head(self.blocks(self.embed(ids)))
        return logits


def fuse_attention(model: Net, bug: bool) -> None:
    for module in model.modules():
        if isinstance(module, Attention):
            module.fused = True
            module.bug = bug
