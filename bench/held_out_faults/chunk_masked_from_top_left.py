"""Chunked prefill, and then decoding, with a KV cache.

The bug uses the kernel's causal flag for every chunk, which aligns a later chunk's queries with the first
keys.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CHUNKS = [5, 5, 1, 1]


def attend(q: Tensor, k: Tensor, v: Tensor, bug: bool) -> Tensor:
    new, total = q.shape[2], k.shape[2]
    if new == 1:
        return F.scaled_dot_product_attention(q, k, v)
    if new == total or bug:
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)
    visible = torch.ones(new, total, dtype=torch.bool, device=q.device).tril(total - new)
    return F.scaled_dot_product_attention(q, k, v, attn_mask=visible)


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(32)
        self.wq = nn.Linear(32, 32, bias=False)
        self.wkv = nn.Linear(32, 64, bias=False)
        self.wo = nn.Linear(32, 32, bias=False)
        self.bug = False

    def forward(self, x: Tensor, cache: list[Tensor]) -> Tensor:
        hidden = self.norm(x)
        q = self.wq(hidden).unflatten(-1, (4, 8)).transpose(1, 2)
        cache.append(self.wkv(hidden).unflatten(-1, (4, 16)).transpose(1, 2))
        k, v = torch.cat(cache, 2).chunk(2, -1)
        out = attend(q, k, v, self.bug)
        result: Tensor = x + self.wo(out.transpose(1, 2).flatten(2))
        return result


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(50, 32)
        self.position = nn.Embedding(16, 32)
        self.layers = nn.ModuleList(Layer() for _ in range(2))
        self.head = nn.Linear(32, 50)
        self.chunked = False

    def forward(self, ids: Tensor) -> Tensor:
        sizes = CHUNKS if self.chunked else [ids.shape[1]]
        caches: list[list[Tensor]] = [[] for _ in self.layers]
        logits = []
        for positions in torch.arange(ids.shape[1], device=ids.device).split(sizes):
            x = self.embed(ids[:, positions]) + self.position(positions)
            for layer, cache in zip(self.layers, caches, strict=True):
                x = layer(x, cache)
            logits.append(self.head(x))
        return torch.cat(logits, 1)


def enable_chunks(model: Net, bug: bool) -> None:
    model.chunked = True
    for module in model.modules():
        if isinstance(module, Layer):
            module.bug = bug
