"""A sampler with three guidance branches, and a cache that reuses the blocks' residual in some steps.

The bug keeps only a positive and a negative state, by counting calls, so branches get each other's residuals.
"""

import torch.nn.functional as F
from torch import Tensor, nn

STEPS = 12
THRESHOLD = 0.25


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(32)
        self.to_q = nn.Linear(32, 32)
        self.to_kv = nn.Linear(32, 64)
        self.to_out = nn.Linear(32, 32)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        q = self.to_q(self.norm(x))
        k, v = self.to_kv(context).chunk(2, -1)
        result: Tensor = x + self.to_out(F.scaled_dot_product_attention(q, k, v))
        return result


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.proj_in = nn.Linear(8, 32)
        self.blocks = nn.ModuleList(Block() for _ in range(2))
        self.proj_out = nn.Linear(32, 8)
        self.states: dict[int, tuple[Tensor, Tensor]] = {}
        self.calls = 0
        self.use_cache = False
        self.bug = False

    def forward(self, latents: Tensor, context: Tensor, branch: int) -> Tensor:
        start = self.proj_in(latents)
        slot = self.calls % 2 if self.bug else branch
        self.calls += 1
        state = self.states.get(slot)
        if state is not None and relative_change(start, state[0]) < THRESHOLD:
            x = start + state[1]
        else:
            x = start
            for block in self.blocks:
                x = block(x, context)
            if self.use_cache:
                self.states[slot] = (start, x - start)
        result: Tensor = self.proj_out(x)
        return result


def relative_change(now: Tensor, before: Tensor) -> float:
    return float((now - before).abs().mean() / before.abs().mean())


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.transformer = Transformer()

    def forward(self, latents: Tensor, prompt: Tensor, reference: Tensor, negative: Tensor) -> Tensor:
        self.transformer.states.clear()
        self.transformer.calls = 0
        for _ in range(STEPS):
            full = self.transformer(latents, prompt, 0)
            image_only = self.transformer(latents, reference, 1)
            empty = self.transformer(latents, negative, 2)
            velocity = empty + 2 * (image_only - empty) + 4 * (full - image_only)
            latents = latents - velocity / STEPS
        return latents


def enable_cache(model: Net, bug: bool) -> None:
    model.transformer.use_cache = True
    model.transformer.bug = bug
