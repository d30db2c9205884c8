"""Data parallelism in which each rank holds half of the experts, and runs them on the tokens of both ranks.

The bug averages the experts' gradients over their replicas, although every rank's samples contributed to
them.
"""

from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

DP = SimpleNamespace(group=None, size=1, rank=0, expert_replicas=1, bug=False)


def all_to_all(x: Tensor) -> Tensor:
    sent = x.contiguous()
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent, group=DP.group)
    return received


class Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return all_to_all(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return all_to_all(grad)


class Moe(nn.Module):
    def __init__(self, experts: int = 4) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(32)
        self.router = nn.Linear(32, experts, bias=False)
        self.expert_up = nn.Parameter(torch.zeros(experts, 32, 16))
        self.expert_down = nn.Parameter(torch.zeros(experts, 16, 32))

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.norm(x).flatten(0, 1)
        scores = self.router(tokens).softmax(-1)
        weights, chosen = scores.topk(2)
        gates = torch.zeros_like(scores).scatter(1, chosen, weights).T.unsqueeze(-1)
        slots = (tokens * (gates > 0)).unflatten(0, (DP.size, -1))
        arrived = Exchange.apply(slots)  # type: ignore[no-untyped-call]
        computed = F.gelu(arrived @ self.expert_up) @ self.expert_down
        returned: Tensor = Exchange.apply(computed)  # type: ignore[no-untyped-call]
        return x + (returned.flatten(0, 1) * gates).sum(0).view_as(x)


def build() -> nn.Module:
    return nn.Sequential(Moe(), Moe())


def average_gradients(model: nn.Module) -> None:
    for name, parameter in model.named_parameters():
        assert parameter.grad is not None
        if "expert" in name:
            ranks = DP.expert_replicas if DP.bug else DP.size
        else:
            dist.all_reduce(parameter.grad, group=DP.group)
            ranks = DP.size
        parameter.grad.div_(ranks)


def step(model: nn.Module, inputs: dict[str, Tensor]) -> Tensor:
    loss = F.mse_loss(model(inputs["x"]), inputs["target"])
    loss.backward()
    average_gradients(model)
    mean: Tensor = loss.detach() / DP.size
    dist.all_reduce(mean, group=DP.group)
    return mean


def parallelize(model: nn.Module, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    DP.group = mesh["dp"].get_group()
    DP.size = mesh["dp"].size()
    DP.rank = mesh["dp"].get_local_rank()
    DP.bug = options.get("bug", False)
    for name, parameter in model.named_parameters():
        if "expert" in name:
            parameter.data = parameter.data.chunk(DP.size)[DP.rank].clone()
