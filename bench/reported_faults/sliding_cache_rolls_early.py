"""Decoding with a sliding-window KV cache of fixed size.

The bug rolls the cache one token early, when the last free slot is about to be filled.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WINDOW = 8
PROMPT = 6


class SlidingCache:
    def __init__(self, like: Tensor, bug: bool) -> None:
        self.states = like.new_zeros(2, like.shape[0], 4, WINDOW, 8)
        self.bug = bug

    def update(self, new: Tensor, positions: Tensor) -> Tensor:
        limit = WINDOW - 1 if self.bug else WINDOW
        full = positions[-1] >= limit
        order = (torch.arange(WINDOW, device=new.device) + full.long()) % WINDOW
        self.states = self.states[:, :, :, order]
        slots = positions.clamp(max=WINDOW - 1)
        self.states[:, :, :, slots] = new
        return self.states


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(32)
        self.qkv_proj = nn.Linear(32, 96)
        self.o_proj = nn.Linear(32, 32)

    def forward(self, x: Tensor, positions: Tensor, cache: SlidingCache | None) -> Tensor:
        qkv = self.qkv_proj(self.norm(x))
        qkv = qkv.unflatten(-1, (3, 4, 8)).permute(2, 0, 3, 1, 4)
        q, k, v = qkv
        if cache is None:
            distance = positions[:, None] - positions
            visible = (distance >= 0) & (distance < WINDOW)
        else:
            k, v = cache.update(qkv[1:], positions)
            visible = torch.arange(WINDOW, device=x.device) <= positions[:, None]
        out = F.scaled_dot_product_attention(q, k, v, attn_mask=visible)
        result: Tensor = self.o_proj(out.transpose(1, 2).flatten(2))
        return result


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(50, 32)
        self.layers = nn.ModuleList(Attention() for _ in range(2))
        self.head = nn.Linear(32, 50)
        self.use_cache = False
        self.bug = False

    def forward(self, ids: Tensor) -> Tensor:
        length = ids.shape[1]
        sizes = [PROMPT] + [1] * (length - PROMPT) if self.use_cache else [length]
        like = self.head.weight.new_empty(ids.shape)
        caches = [SlidingCache(like, self.bug) if self.use_cache else None for _ in self.layers]
        logits = []
        for positions in torch.arange(length, device=ids.device).split(sizes):
            x = self.embed(ids[:, positions])
            for layer, cache in zip(self.layers, caches, strict=True):
                x = x + layer(x, positions, cache)
            logits.append(self.head(x))
        return torch.cat(logits, 1)


def enable_cache(model: Net, bug: bool) -> None:
    model.use_cache = True
    model.bug = bug
