"""Models for `--stress`."""

import torch
from torch import nn


class Pooled(nn.Module):
    """Adds the mean of a sample's real tokens to each. `careless` divides by the longest count."""

    def __init__(self, width, careless=False, positions=0):
        super().__init__()
        self.embed = nn.Linear(width, 64)
        self.head = nn.Linear(64, 64)
        self.careless = careless
        self.table = nn.Parameter(torch.zeros(positions, 64)) if positions else 0

    def forward(self, x, mask):
        hidden = self.embed(x) + self.table
        counts = mask.sum(1).view(-1, 1, 1)
        mean = (hidden * mask.unsqueeze(-1)).sum(1, keepdim=True) / (
            counts.max() if self.careless else counts
        )
        return self.head(hidden + mean)


class Norm(nn.Module):
    widens = True

    def forward(self, x):
        wide = x.to(torch.promote_types(x.dtype, torch.float32)) if self.widens else x
        return (wide * wide.square().mean(-1, keepdim=True).rsqrt()).to(x.dtype)


class Attention(nn.Module):
    """Its queries and keys are normalised, so only their gains can make the scores large."""

    subtracts_max = True
    new_buffer = staticmethod(torch.zeros)

    def __init__(self, width):
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width)
        self.norm_q, self.norm_k = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        scores = self.norm_q(q) @ self.norm_k(k).mT / x.shape[-1] ** 0.5
        weights = (
            scores.softmax(-1) if self.subtracts_max else scores.exp() / scores.exp().sum(-1, keepdim=True)
        )
        # Like a kernel, it pads the keys to an even count, and gives the padding no weight.
        padded = self.new_buffer(len(v), v.shape[1] + v.shape[1] % 2, v.shape[2], dtype=v.dtype)
        padded[:, : v.shape[1]] = v
        return nn.functional.pad(weights, (0, v.shape[1] % 2)) @ padded


class Block(nn.Module):
    def __init__(self, width=32, reads_empty=False):
        super().__init__()
        self.norm, self.attn, self.head = Norm(), Attention(width), nn.Linear(width, width)
        if reads_empty:
            empty_buffer(self)

    def forward(self, x):
        return self.head(self.attn(self.norm(x)))


def half_variance(model):
    model.norm.widens = False


def plain_exp(model):
    model.attn.subtracts_max = False


def empty_buffer(model):
    """Memory that is not NaN becomes zero, so that only a NaN fill shows the bug."""
    model.attn.new_buffer = lambda *shape, dtype: torch.empty(shape, dtype=dtype).where(
        torch.empty(shape, dtype=dtype).isnan().all(), 0
    )


class Probe(nn.Module):
    """Shows its inputs, a parameter and a buffer, and runs an operator that has no deterministic form."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor([1.0, 2.0]))
        self.register_buffer("table", torch.tensor([3.0, 4.0]))

    def forward(self, x, timestep, attention_mask):
        put = torch.zeros(2).put_(torch.tensor([0]), torch.tensor([5.0]))
        is_nan = torch.empty(2).isnan().float()
        return torch.stack([x[0], timestep.expand(2), attention_mask[0], self.gain, self.table, put, is_nan])[
            None
        ]


def probe_inputs(samples, seed, dtype, device):
    ones = torch.ones(len(samples), 2, dtype=dtype, device=device)
    return {"x": ones, "timestep": ones[:, 0].clone(), "attention_mask": ones.clone()}
