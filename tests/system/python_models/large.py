"""Models whose taps, or weights, are large enough for the paths that real sizes take."""

import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn


def gathered(x, axis):
    parts = [torch.empty_like(x) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, x.contiguous())
    return torch.cat(parts, axis)


class Scale(nn.Module):
    """Passes its input on. A fault changes it on the last rank."""

    fault = None

    def forward(self, x):
        x = x * 1.0
        if self.fault and dist.get_rank() == dist.get_world_size() - 1:
            self.fault(x)
        return x


class Wide(nn.Module):
    def __init__(self, depth=1, width=1024):
        super().__init__()
        self.up = nn.Linear(16, width)
        self.acts = nn.Sequential(*(nn.GELU() for _ in range(depth)))
        self.middle = Scale()
        self.down = nn.Linear(width, 16)
        self.axis = None

    def forward(self, x):
        if self.axis == 1:
            x = x.chunk(dist.get_world_size(), 1)[dist.get_rank()]
        if self.axis == "zigzag":
            quarters = x.chunk(4, 1)
            x = torch.cat([quarters[dist.get_rank()], quarters[3 - dist.get_rank()]], 1)
        x = self.middle(self.acts(self.up(x)))
        x = self.down(gathered(x, 2) if self.axis == 2 else x)
        if self.axis == "zigzag":
            return torch.cat([gathered(x, 1).chunk(4, 1)[i] for i in (0, 2, 3, 1)], 1)
        return gathered(x, 1) if self.axis == 1 else x


def parallelize(model, mesh, options):
    model.axis = options.get("axis")
    if model.axis == 2:
        for name, weight in list(model.up.named_parameters()):
            setattr(model.up, name, nn.Parameter(weight.chunk(mesh.size())[dist.get_rank()].clone()))
    model.down.register_forward_hook(lambda *_: dist.barrier())


def one_element(model):
    model.middle.fault = lambda x: x[-1, -1, -1].add_(0.01)


def only_once(model):
    """A fault that a second process does not have, like a race."""
    marker = Path(os.environ["MARKER"] + os.environ["RANK"])
    if not marker.exists():
        marker.touch()
        one_element(model)


class Heavy(nn.Module):
    """320 MB of weights in float32."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(20)))

    def forward(self, x):
        return self.layers(x.to(self.layers[0].weight.dtype)) @ self.layers[3].weight.T


def overwrite_weight(model):
    model.layers[5].weight.mul_(2)


def free_and_restore_weight(model):
    weight = model.layers[5].weight
    storage = weight.data.untyped_storage()
    kept = storage.clone()
    storage.resize_(0)
    assert weight.untyped_storage().nbytes() == 0
    storage.resize_(kept.nbytes())
    storage.copy_(kept)


def grow_and_restore_weight(model):
    weight = model.layers[6].weight
    weight.requires_grad_(False).resize_(4096, 2048).resize_(2048, 2048)


def slightly_wrong_weight(model):
    """Small enough to be rounding, until both sides have run in float64."""
    model.layers[19].weight.mul_(1.002)
