"""Expert parallelism in which slots for other ranks' experts get a sentinel id and a weight of zero.
The bug does not mask them again in the batched experts, so their outputs reach the router's gradient."""

from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

EP = SimpleNamespace(group=None, size=1, rank=0, bug=False)


def all_reduce(x: Tensor) -> Tensor:
    total = x.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total, group=EP.group)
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


class Experts(nn.Module):
    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.up = nn.Parameter(torch.randn(count, width, width))
        self.down = nn.Parameter(torch.randn(count, width, width))

    def forward(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        count = len(self.up)
        if not EP.bug:
            weights = weights.masked_fill(ids == count, 0)
        ids = ids.clamp(max=count - 1)
        hidden = F.silu(torch.einsum("bsi,bskoi->bsko", x, self.up[ids]))
        outputs = torch.einsum("bski,bskoi->bsko", hidden, self.down[ids])
        weighted = outputs * weights.unsqueeze(-1)
        return weighted.sum(2)


class Block(nn.Module):
    def __init__(self, width: int, experts: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.router = nn.Linear(width, experts, bias=False)
        self.experts = Experts(width, experts)

    def route(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scores, ids = self.router(x).softmax(-1).topk(2)
        scores = CopyToRanks.apply(scores)  # type: ignore[no-untyped-call]
        count = len(self.experts.up)
        remote = ids // count != EP.rank
        ids = (ids % count).masked_fill(remote, count)
        return ids, scores.masked_fill(remote, 0)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.norm(x)
        ids, weights = self.route(hidden)
        hidden = CopyToRanks.apply(hidden)  # type: ignore[no-untyped-call]
        weights = CopyToRanks.apply(weights)  # type: ignore[no-untyped-call]
        update: Tensor = SumOverRanks.apply(self.experts(hidden, ids, weights))  # type: ignore[no-untyped-call]
        return x + update


class Net(nn.Module):
    def __init__(self, width: int = 32, experts: int = 4) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(width, experts) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x)
        return x


def parallelize(model: Net, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    EP.group = mesh["ep"].get_group()
    EP.size = mesh["ep"].size()
    EP.rank = mesh["ep"].get_local_rank()
    EP.bug = options.get("bug", False)
    for name, parameter in model.named_parameters():
        if ".experts." in name:
            parameter.data = parameter.data.chunk(EP.size)[EP.rank].clone()
