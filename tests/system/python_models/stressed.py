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
