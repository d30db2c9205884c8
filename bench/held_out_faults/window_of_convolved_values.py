"""Decoding with attention whose queries, keys and values first go through a short causal convolution.

The bug fills the convolution's window with its outputs during the prefill, where decoding expects its inputs.
"""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

KERNEL = 4
PROMPT = 8


@dataclass
class Cache:
    bug: bool
    window: Tensor | None = None
    keys_and_values: list[Tensor] = field(default_factory=list)


class Mixer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(16)
        self.in_proj = nn.Linear(16, 48)
        self.conv_weight = nn.Parameter(torch.zeros(48, KERNEL))
        self.out_proj = nn.Linear(16, 16)

    def convolve(self, qkv: Tensor, cache: Cache) -> Tensor:
        if cache.window is None:
            padded = F.pad(qkv, (KERNEL - 1, 0))
            mixed = F.conv1d(padded, self.conv_weight.unsqueeze(1), groups=qkv.shape[1])
            cache.window = (mixed if cache.bug else qkv)[:, :, -KERNEL:]
            return mixed
        cache.window = torch.cat([cache.window[:, :, 1:], qkv], 2)
        return (cache.window * self.conv_weight).sum(2, keepdim=True)

    def forward(self, x: Tensor, cache: Cache) -> Tensor:
        qkv = self.in_proj(self.norm(x))
        q, kv = self.convolve(qkv.mT, cache).mT.tensor_split([16], -1)
        cache.keys_and_values.append(kv)
        k, v = torch.cat(cache.keys_and_values, 1).chunk(2, -1)
        out = F.scaled_dot_product_attention(q, k, v, is_causal=x.shape[1] > 1)
        result: Tensor = x + self.out_proj(out)
        return result


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(50, 16)
        self.layers = nn.ModuleList(Mixer() for _ in range(2))
        self.head = nn.Linear(16, 50)
        self.decode = False
        self.bug = False

    def forward(self, ids: Tensor) -> Tensor:
        pieces = ids.tensor_split(list(range(PROMPT, ids.shape[1])), 1) if self.decode else (ids,)
        caches = [Cache(self.bug) for _ in self.layers]
        logits = []
        for piece in pieces:
            x = self.embed(piece)
            for layer, cache in zip(self.layers, caches, strict=True):
                x = layer(x, cache)
            logits.append(self.head(x))
        return torch.cat(logits, 1)


def enable_cache(model: Net, bug: bool) -> None:
    model.decode = True
    model.bug = bug
