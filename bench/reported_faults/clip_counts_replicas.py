"""Tensor parallelism with a replicated low-rank projection, and clipping by the global norm.
The bug marks that projection as sharded too, so the norm counts it once for each rank."""

from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

TP = SimpleNamespace(group=None, size=1, rank=0, bug=False, sharded=set())
AXES = {"up": 0, "down": 1}


def all_reduce(x: Tensor) -> Tensor:
    total = x.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total, group=TP.group)
    return total


class CopyToRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return all_reduce(grad)


class SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return all_reduce(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.compress = nn.Linear(width, width // 2, bias=False)
        self.up = nn.Linear(width // 2, 2 * width, bias=False)
        self.down = nn.Linear(2 * width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        latent = self.compress(self.norm(x))
        hidden = F.gelu(self.up(CopyToRanks.apply(latent)))  # type: ignore[no-untyped-call]
        update: Tensor = SumOverRanks.apply(self.down(hidden))  # type: ignore[no-untyped-call]
        return x + update


def build(width: int = 32) -> nn.Module:
    return nn.Sequential(Block(width), Block(width))


def clip_gradients(model: nn.Module, limit: float) -> None:
    grads = {p: p.grad for p in model.parameters() if p.grad is not None}
    counted = [grad for p, grad in grads.items() if p in TP.sharded or TP.rank == 0]
    squares = torch.stack([grad.square().sum() for grad in counted]).sum()
    norm = all_reduce(squares).sqrt()
    factor = (limit / (norm + 1e-6)).clamp(max=1)
    for grad in grads.values():
        grad.mul_(factor)


def step(model: nn.Module, inputs: dict[str, Tensor]) -> Tensor:
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    loss = F.mse_loss(model(inputs["x"]), inputs["target"])
    loss.backward()
    clip_gradients(model, limit=0.1)
    optimizer.step()
    return loss


def shard(linear: nn.Linear, axis: int | None) -> None:
    if axis is not None:
        linear.weight.data = linear.weight.data.chunk(TP.size, axis)[TP.rank].clone()
    if axis is not None or TP.bug:
        TP.sharded.add(linear.weight)


def parallelize(model: nn.Module, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    TP.group = mesh["tp"].get_group()
    TP.size = mesh["tp"].size()
    TP.rank = mesh["tp"].get_local_rank()
    TP.bug = options.get("bug", False)
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear):
            shard(module, AXES.get(name.split(".")[-1]))
