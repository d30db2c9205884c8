"""A small model, and correct and incorrect patches that lower its precision."""

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(16, 48)
        self.up = nn.Linear(16, 16)
        self.act = nn.SiLU()

    def feed(self, x):
        return self.act(self.up(x))

    def spare(self, x):
        return -x

    def forward(self, x):
        heads = self.qkv(x).unflatten(-1, (6, 8)).transpose(1, 2).chunk(3, dim=1)
        x = x + scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        return x + self.feed(x)


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head = nn.Sequential(nn.Linear(16, 16), nn.SiLU())

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def _change_up(model, change):
    model.blocks[1].up.register_forward_hook(lambda _module, _inputs, result: change(result))


def nothing(model):
    pass


def rounds(model):
    _change_up(model, lambda x: x.bfloat16().to(x.dtype))


def slightly_wrong(model):
    """Adds an error smaller than bfloat16's rounding."""
    _change_up(model, lambda x: x * 1.001)


def wrong(model):
    _change_up(model, lambda x: x * 1.15)


def wrong_under_autocast(model):
    _change_up(model, lambda x: x * 1.15 if x.dtype == torch.bfloat16 else x)
