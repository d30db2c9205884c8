"""Engines whose ranks divide the calls, the modules or the rows of a model, each with a fault to turn on."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import pad

WIDTH = 16


def gathered(x, group):
    parts = [torch.empty_like(x, memory_format=torch.contiguous_format) for _ in range(group.size())]
    dist.all_gather(parts, x.contiguous(), group=group)
    return parts


def configure(model, mesh, options):
    model.groups = {name: mesh.get_group(name) for name in mesh.mesh_dim_names if mesh[name].size() > 1}
    model.fault = options.get("fault")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 24), nn.Linear(24, WIDTH)

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).tanh())


class Guided(nn.Module):
    """Three guided steps. `cfg` shares out the branches, and `ring` the tokens in stripes."""

    groups, fault = {}, None

    def __init__(self):
        super().__init__()
        self.embed, self.block = nn.Linear(WIDTH, WIDTH), Block()

    def branch(self, x, sign):
        ring = self.groups.get("ring")
        if ring is None:
            return self.block(self.embed(x) * sign)
        y = self.block(self.embed(x[:, ring.rank() :: ring.size()]) * sign)
        parts = gathered(y, ring)
        return torch.cat(parts, 1) if self.fault == "order" else torch.stack(parts, 2).flatten(1, 2)

    def forward(self, x):
        cfg = self.groups.get("cfg")
        for step in range(3):
            if cfg is None:
                positive, negative = self.branch(x, 1), self.branch(x, -1)
            else:
                is_positive = cfg.rank() == 0 or (self.fault == "branch" and step == 1)
                positive, negative = gathered(self.branch(x, 1 if is_positive else -1), cfg)
            x = x - (2 * positive - negative) / 4
        return x


class Decoder(nn.Module):
    """Two convolutions. `rows` shares out the height, with one row of overlap."""

    groups, fault = {}, None

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(4, 8, 1), nn.Conv2d(8, 4, 3, padding=(0, 1))

    def forward(self, x):
        rows = self.groups.get("rows")
        if rows is None:
            return self.second(pad(self.first(x), (0, 0, 1, 1)))
        half = x.shape[2] // 2
        top = rows.rank() == 0
        hidden = self.first(x[:, :, : half + 1] if top else x[:, :, half - 1 :])
        if self.fault == "halo" and not top:
            hidden = pad(hidden[:, :, 1:], (0, 0, 1, 0))
        return torch.cat(gathered(self.second(pad(hidden, (0, 0, 1, 0) if top else (0, 0, 0, 1))), rows), 2)


class Stack(nn.Module):
    def __init__(self, depth=4):
        super().__init__()
        self.blocks = nn.Sequential(*(Block() for _ in range(depth)))

    def forward(self, x):
        return self.blocks(x)


def pipeline(model, mesh, options):
    """Two stages with micro-batches of one sample. Only the second returns the result."""
    group, count = mesh.get_group("pp"), len(model.blocks)
    first = group.rank() == 0
    own = range(count // 2) if first else range(count // 2 + (options.get("fault") == "gap"), count)
    if options:
        # The stage's layers are numbered from 0 again.
        model.blocks = nn.Sequential(*(model.blocks[index] for index in own))
    else:
        for index in set(range(count)) - set(own):
            model.blocks[index] = nn.Identity()

    def forward(x):
        results = []
        for sample in x.split(1):
            if first:
                dist.send(model.blocks(sample), 1)
            else:
                received = torch.empty_like(sample)
                dist.recv(received, 0)
                results.append(model.blocks(received))
        return None if first else torch.cat(results)

    model.forward = forward


class Experts(nn.Module):
    """The first sample is routed to expert 0 alone, and the second to expert 1. None goes to expert 2."""

    calls_empty = False

    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(Block() for _ in range(3))

    def forward(self, x, route):
        result = torch.zeros_like(x)
        for index, expert in enumerate(self.experts):
            if self.calls_empty or (route == index).any():
                result[route == index] = expert(x[route == index])
        return result


def call_empty_experts(model):
    model.calls_empty = True


class Halved(Stack):
    def forward(self, x):
        return self.blocks(x) / 2


def pipeline_with_results(model, mesh, options):
    """The first stage returns its activations. With a fault both return the result, and one has it wrong."""
    rank, fault = mesh.get_local_rank("pp"), options.get("fault")
    model.blocks = model.blocks[2 * rank : 2 * rank + 2]

    def forward(x):
        if rank == 1:
            dist.recv(x, 0)
        x = model.blocks(x)
        if rank == 0:
            dist.send(x, 1)
        if fault is None:
            return {"hidden": x} if rank == 0 else x / 2
        dist.broadcast(x, 1)
        return x if fault == ("first", "last")[rank] else x.div_(2)

    model.forward = forward


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList([Block(), Block()])

    def forward(self, x):
        return self.experts[0](x) + self.experts[1](x)


def one_expert_each(model, mesh, options):
    """With a fault, only the last rank gets the sum."""
    rank = mesh.get_local_rank("ep")
    model.experts = model.experts[rank : rank + 1]

    def forward(x):
        own = model.experts[0](x)
        dist.reduce(own, 1) if options else dist.all_reduce(own)
        return own

    model.forward = forward
