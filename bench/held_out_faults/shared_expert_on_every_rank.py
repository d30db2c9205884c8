"""Expert parallelism with a replicated shared expert, where the layer after the experts sums over the ranks.

The bug adds the whole shared output on every rank before that deferred sum.
"""

from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

EP = SimpleNamespace(group=None, size=1, rank=0, bug=False)
EXPERTS = 4


class Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate_up = nn.Linear(32, 64, bias=False)
        self.down = nn.Linear(32, 32, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up(x).chunk(2, -1)
        result: Tensor = self.down(F.silu(gate) * up)
        return result


class Moe(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.router = nn.Linear(32, EXPERTS, bias=False)
        self.experts = nn.ModuleList(Mlp() for _ in range(EXPERTS))
        self.shared_expert = Mlp()

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        weights, chosen = self.router(tokens).softmax(-1).topk(2)
        routed = torch.zeros_like(tokens)
        local = EXPERTS // EP.size
        for index in range(EP.rank * local, (EP.rank + 1) * local):
            rows, slots = torch.where(chosen == index)
            routed.index_add_(0, rows, self.experts[index](tokens[rows]) * weights[rows, slots, None])
        shared = self.shared_expert(tokens)
        share = 1.0 if EP.bug else 1 / EP.size
        result: Tensor = routed + share * shared
        return result.view_as(x)


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(32)
        self.moe = Moe()

    def forward(self, x: Tensor) -> Tensor:
        update: Tensor = self.moe(self.norm(x))
        dist.all_reduce(update, group=EP.group)
        return x + update


def build() -> nn.Module:
    return nn.Sequential(Layer(), Layer(), nn.RMSNorm(32), nn.Linear(32, 50))


def parallelize(model: nn.Module, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    EP.group = mesh["ep"].get_group()
    EP.size = mesh["ep"].size()
    EP.rank = mesh["ep"].get_local_rank()
    EP.bug = options.get("bug", False)
