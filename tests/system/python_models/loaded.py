"""A model whose output shows the weights that it was given."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, float8=False, scaled=False):
        super().__init__()
        self.up, self.down = nn.Linear(4, 6), nn.Linear(6, 4, bias=False)
        if float8:
            self.down.weight = nn.Parameter(self.down.weight.to(torch.float8_e4m3fn), requires_grad=False)
        self.down.register_buffer("weight_scale", torch.ones(()) if scaled else None)

    def forward(self, x):
        hidden = self.up(x).tanh() @ self.down.weight.to(x.dtype).T
        return hidden if self.down.weight_scale is None else hidden * self.down.weight_scale
