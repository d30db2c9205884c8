"""Data parallelism that accumulates the gradients of micro-batches in separate buffers.
The bug averages the buffers over the ranks before the last micro-batch has been added to them."""

from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

DP = SimpleNamespace(group=None, size=1, bug=False)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 2 * width)
        self.down = nn.Linear(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        hidden = F.gelu(self.up(self.norm(x)))
        update: Tensor = self.down(hidden)
        return x + update


def build(width: int = 32) -> nn.Module:
    return nn.Sequential(Block(width), Block(width))


class Engine:
    def __init__(self, model: nn.Module, micro_batches: int) -> None:
        self.optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        self.buffers = {parameter: torch.zeros_like(parameter) for parameter in model.parameters()}
        self.micro_batches = micro_batches
        self.done = 0

    def accumulate(self) -> None:
        for parameter, buffer in self.buffers.items():
            assert parameter.grad is not None
            buffer.add_(parameter.grad)
            parameter.grad = None

    def average_at_boundary(self) -> None:
        if self.done < self.micro_batches:
            return
        for buffer in self.buffers.values():
            buffer.div_(DP.size)
            dist.all_reduce(buffer, group=DP.group)

    def backward(self, loss: Tensor) -> None:
        scaled = loss / self.micro_batches
        scaled.backward()
        self.done += 1
        if DP.bug:
            self.average_at_boundary()
            self.accumulate()
        else:
            self.accumulate()
            self.average_at_boundary()

    def step(self) -> None:
        for parameter, buffer in self.buffers.items():
            parameter.grad = buffer
        self.optimizer.step()


def step(model: nn.Module, inputs: dict[str, Tensor]) -> Tensor:
    engine = Engine(model, micro_batches=len(inputs["x"]))
    losses = []
    for x, target in zip(inputs["x"].split(1), inputs["target"].split(1), strict=True):
        loss = F.mse_loss(model(x), target)
        engine.backward(loss)
        losses.append(loss.detach())
    engine.step()
    return torch.stack(losses).mean()


def parallelize(model: nn.Module, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    DP.group = mesh["dp"].get_group()
    DP.size = mesh["dp"].size()
    DP.bug = options.get("bug", False)
