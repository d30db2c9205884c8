"""Checkpointed LoRA blocks whose frozen weights are streamed through a pool of buffers. The bug keeps the
weight as an attribute of the context, so the backward reads a buffer that now holds another layer."""

from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.utils.checkpoint import checkpoint

STREAM = SimpleNamespace(pool=None, bug=False)


class Pool:
    def __init__(self, like: Tensor, slots: int) -> None:
        self.slots = [torch.empty_like(like) for _ in range(slots)]
        self.loads = 0

    def load(self, weight: Tensor) -> Tensor:
        slot = self.slots[self.loads % len(self.slots)]
        self.loads += 1
        return slot.copy_(weight)


class FrozenMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        if STREAM.bug:
            ctx.weight = weight
        else:
            ctx.save_for_backward(weight)
        return x @ weight.T

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        weight = ctx.weight if STREAM.bug else ctx.saved_tensors[0]
        grad_x = grad @ weight
        return grad_x, None


class LoraLinear(nn.Module):
    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width, width), requires_grad=False)
        self.lora_a = nn.Linear(width, rank, bias=False)
        self.lora_b = nn.Linear(rank, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight if STREAM.pool is None else STREAM.pool.load(self.weight)
        base: Tensor = FrozenMatmul.apply(x, weight)  # type: ignore[no-untyped-call]
        update: Tensor = self.lora_b(self.lora_a(x))
        return base + update


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.projection = LoraLinear(width, rank=4)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.projection(self.norm(x))
        return x + F.gelu(hidden)


class Net(nn.Module):
    def __init__(self, width: int = 32, depth: int = 2) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(width) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x) if STREAM.pool is None else checkpoint(block, x, use_reentrant=False)
        return x


def parallelize(model: Net, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    STREAM.pool = Pool(model.get_parameter("blocks.0.projection.weight"), options["slots"])
    STREAM.bug = options.get("bug", False)
