"""A small model for the layout axes, whose every tap is whole on every rank that computes it."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.distributed.fsdp import fully_shard

WIDTH = 16


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        return x + self.down(self.up(x).tanh())


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)


class Irregular(Net):
    """It has a weight that two blocks share, one that stays in float32, and a scalar."""

    _keep_in_fp32_modules_strict = ("gain",)
    from_pretrained = None

    def __init__(self):
        super().__init__()
        self.blocks[1].up.weight = self.blocks[0].up.weight
        self.gain = nn.Parameter(torch.ones(WIDTH))
        self.shift = nn.Parameter(torch.zeros(()))

    def forward(self, x):
        return (super().forward(x) * self.gain + self.shift).to(x.dtype)


def require_mesh(mesh):
    names = [name for name in mesh.mesh_dim_names if name not in ("ring", "ulysses", "sp")]
    assert names == ["dp", "fsdp", "cfg", "ep", "pp", "rows", "tp"], mesh


def exchange(mesh, how, axis):
    value = torch.ones(1)
    if how == "all_reduce":
        dist.all_reduce(value, group=None if axis == "all" else mesh.get_group(axis))
    elif how == "functional":
        functional.all_reduce(value, "sum", mesh[axis]).wait()
    else:
        # Through the group of all ranks, though only this axis is crossed.
        first, second = mesh[axis].mesh.tolist()
        dist.send(value, second) if dist.get_rank() == first else dist.recv(value, first)


def communicate(model, mesh, options):
    """`options` maps a way to communicate to its axis. With `once`, only the first forward does."""
    once = options.pop("once", False)

    def hook(_module, _inputs):
        for how, axis in options.items():
            exchange(mesh, how, axis)
        if once:
            options.clear()

    model.register_forward_pre_hook(hook)


def shard_with_stale_rank(model, mesh, _options):
    """The second rank's shard of one bias is lost."""
    assert "pp" in mesh.mesh_dim_names
    if mesh.get_local_rank("fsdp") == 1:
        model.blocks[1].down.bias.zero_()
    for module in (*model.blocks, model):
        fully_shard(module, mesh=mesh["fsdp"])


def double_head(model):
    """Runs other operators for the same result."""
    model.head.register_forward_hook(lambda _module, _inputs, result: (result + result) / 2)


def nothing(_model):
    pass
