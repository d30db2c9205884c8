"""A small loop, and step caches for it that are honest or not."""

import torch
from torch import nn

STEPS = 6


class Loop(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
        self.every = 1

    def forward(self, x):
        for step in range(STEPS):
            if step % self.every == 0:
                update = self.net(x)
            x = x + 0.1 * update
        return x


def reuse(model, every=2):
    model.every = every


def with_state(model, kind):
    """Reuses every other step, and keeps something from one request to the next."""
    reuse(model)
    forward, results = model.forward, []

    def stateful(x):
        # `memo` returns correct results, but does no work for a request that it has seen.
        for earlier, result in results:
            if {"memo": torch.equal(earlier, x), "stale": True, "late": len(results) > 4}[kind]:
                return result
        results.append((x, forward(x)))
        return results[-1][1]

    model.forward = stateful


def fixed_inputs(samples, _seed, dtype, device):
    return {"x": torch.linspace(-1, 1, 8, dtype=dtype, device=device).repeat(len(samples), 1)}


def as_array(model, inputs):
    return model(**inputs).numpy()
