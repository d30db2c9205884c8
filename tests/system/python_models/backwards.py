"""Small models whose backward, but not forward, a patch or a layout changes."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

CHANGES = {
    "clone": torch.clone,
    "mean": lambda gradient: gradient.mean(0).expand_as(gradient),
    "nan": lambda gradient: gradient * torch.nan,
}


class Changed(torch.autograd.Function):
    @staticmethod
    def forward(context, x, change):
        context.change = change
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return context.change(gradient), None


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 32), nn.Linear(32, 16)
        self.change = torch.clone

    def forward(self, x):
        return x + self.down(Changed.apply(functional.gelu(self.up(x)), self.change))


class Net(nn.Module):
    def __init__(self, frozen="none", change="clone"):
        super().__init__()
        self.blocks = nn.Sequential(Block(), Block())
        self.gain = nn.Parameter(torch.ones(()))
        self.change = torch.clone
        self.blocks[0].change = CHANGES[change]
        for name, weight in self.named_parameters():
            weight.requires_grad_(frozen != "all" and not name.startswith(frozen))

    def forward(self, x, shift=0, mask=None):
        return self.blocks(Changed.apply(x, self.change) + shift) * self.gain


def skew(model):
    model.blocks[0].change = lambda gradient: 1.01 * gradient


def skew_in_half(model):
    model.blocks[0].change = lambda gradient: gradient.roll(1, 1) if gradient.itemsize == 2 else gradient


def skew_input(model):
    model.change = lambda gradient: 2 * gradient


def unfreeze(model):
    model.requires_grad_()


def keep_stale_gradient(model):
    kept = []
    model.blocks[1].change = lambda gradient: (kept.append(gradient.clone()), kept[0])[1]


def add_nothing(model):
    model.blocks[0].change = lambda gradient: gradient + 0


def split_tokens(model, mesh, options):
    """Leaves each parameter's gradient a partial sum."""
    group, rank = mesh.get_group("sp"), mesh.get_local_rank("sp")

    def gather(_module, _inputs, own):
        parts = [torch.empty_like(own) for _ in range(2)]
        dist.all_gather(parts, own.detach(), group=group)
        parts[rank] = own
        return torch.cat(parts, 1)

    model.register_forward_pre_hook(
        lambda _module, _args, given: ((), given | {"x": given["x"].chunk(2, 1)[rank]}), with_kwargs=True
    )
    model.register_forward_hook(gather)


def ddp(model, mesh, options):
    nn.parallel.DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(
        model, options.get("ignored", [])
    )
    return nn.parallel.DistributedDataParallel(model)


def inputs(samples, seed, dtype, device):
    def draw(key, *shape):
        return torch.randn(shape, generator=torch.Generator().manual_seed((seed + key) % 2**31)).to(
            device, dtype
        )

    return {"x": torch.stack([draw(1 + sample, 6, 16) for sample in samples]), "shift": draw(0, 16)}


def sgd_step(model, given):
    loss = model(**given).square().mean()
    loss.backward()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)
    return loss


def two_steps(model, given):
    sgd_step(model, given)
    return sgd_step(model, given)


def spoiled_step(model, given):
    """An Adam step, after which the variant's `spoil` changes a layer."""
    loss = model(**given).square().mean()
    loss.backward()
    torch.optim.Adam(model.parameters(), lr=0.01).step()
    with torch.no_grad():
        getattr(model, "spoil", id)(model.blocks[1].up)
    return loss


def shift_weight(model):
    model.spoil = lambda layer: layer.weight.add_(0.001)


def replace_weight(model):
    model.spoil = lambda layer: setattr(layer, "weight", nn.Parameter(2 * layer.weight))


def nan_in_weight(model):
    model.spoil = lambda layer: layer.weight[0, 0].fill_(torch.nan)


class WithLoss(Net):
    def __init__(self):
        super().__init__()
        self.loss = nn.MSELoss()

    def forward(self, x, target):
        return self.loss(super().forward(x), target)


def accumulate(model, given):
    """Runs micro-batches of two, and returns this rank's share of the loss."""
    chunks = list(zip(given["x"].split(2), given["target"].split(2), strict=True))
    total = 0
    for x, target in chunks:
        loss = model(x, target) / len(chunks)
        loss.backward()
        total += loss.detach()
    return total / dist.get_world_size()


def average_twice(model, given):
    loss = sgd_step(model, given).detach()
    dist.all_reduce(loss)
    return loss / dist.get_world_size() ** 2


def convolutions():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1), nn.SiLU(), nn.Conv2d(8, 8, 3, padding=1), nn.AdaptiveAvgPool2d(1)
    )


def channels_last(model):
    model.to(memory_format=torch.channels_last)


def forward_only(model, given):
    return model(**given)


class NearZero(nn.Module):
    """One value before the ReLU is one rounding above zero, or with `is_flipped` below it."""

    def __init__(self):
        super().__init__()
        self.up, self.down, self.is_flipped = nn.Linear(16, 32), nn.Linear(32, 16), False

    def forward(self, x):
        scores = self.up(x)
        offset = torch.zeros_like(scores)
        offset[:, 0, 0] = -scores.detach()[:, 0, 0]
        nudge = torch.zeros_like(scores)
        nudge[:, 0, 0] = -1e-8 if self.is_flipped else 1e-8
        return self.down(functional.relu(scores + offset + nudge))


def flip(model):
    model.is_flipped = True


def reverse_ring(_model):
    """Mends diffusers' ring: its backward must send the accumulator to the rank before."""
    from torch.distributed import _functional_collectives as collectives

    permute = collectives.permute_tensor
    collectives.permute_tensor = lambda tensor, to, group: permute(tensor, to[-2:] + to[:-2], group)
