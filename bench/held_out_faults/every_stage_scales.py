"""A two-stage pipeline that accumulates gradients, and averages them with a hook on the stage's output.

The bug puts that hook on every stage, so the first one divides a gradient that is already divided.
"""

from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

PP = SimpleNamespace(first=True, last=True, peer=0, bug=False)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(32)
        self.up = nn.Linear(32, 64)
        self.down = nn.Linear(64, 32)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = x + self.down(F.gelu(self.up(self.norm(x))))
        return result


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x)
        return x


def receive(like: Tensor) -> Tensor:
    buffer = torch.empty_like(like)
    dist.recv(buffer, PP.peer)
    return buffer


def step(model: Net, inputs: dict[str, Tensor]) -> Tensor | None:
    micro_batches = list(zip(inputs["x"].split(1), inputs["target"].split(1), strict=True))
    losses = []
    for sample, target in micro_batches:
        x = sample if PP.first else receive(sample).requires_grad_()
        output = model(x).clone()
        if PP.last or PP.bug:
            output.register_hook(lambda grad: grad / len(micro_batches))
        if PP.last:
            loss = F.mse_loss(output, target)
            loss.backward()
            losses.append(loss.detach())
        else:
            dist.send(output.detach(), PP.peer)
            output.backward(receive(output))
        if not PP.first:
            assert x.grad is not None
            dist.send(x.grad, PP.peer)
    return torch.stack(losses).mean() if PP.last else None


def parallelize(model: Net, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    stage = mesh["pp"].get_local_rank()
    PP.first, PP.last = stage == 0, stage == 1
    PP.peer = dist.get_global_rank(mesh["pp"].get_group(), 1 - stage)
    PP.bug = options.get("bug", False)
    model.blocks = model.blocks[2 * stage : 2 * stage + 2]
