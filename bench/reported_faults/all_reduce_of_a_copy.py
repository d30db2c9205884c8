"""A vocabulary-parallel head whose input is transposed after it enters the tensor-parallel region.
The bug all-reduces a contiguous copy of the strided gradient, and passes on the unreduced original."""

from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

TP = SimpleNamespace(group=None, size=1, rank=0, bug=False)


def all_reduce(x: Tensor) -> Tensor:
    if TP.bug:
        dist.all_reduce(x.contiguous(), group=TP.group)
        return x
    total = x.contiguous()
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
        return all_reduce(x.clone())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 2 * width, bias=False)
        self.down = nn.Linear(2 * width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        hidden = CopyToRanks.apply(self.norm(x))  # type: ignore[no-untyped-call]
        hidden = F.gelu(self.up(hidden))
        update: Tensor = SumOverRanks.apply(self.down(hidden))  # type: ignore[no-untyped-call]
        return x + update


class Net(nn.Module):
    def __init__(self, width: int = 32, vocabulary: int = 48) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(width) for _ in range(2))
        self.final_norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        hidden = x.transpose(0, 1).contiguous()
        for block in self.blocks:
            hidden = block(hidden)
        hidden = self.final_norm(hidden)
        hidden = CopyToRanks.apply(hidden)  # type: ignore[no-untyped-call]
        hidden = hidden.transpose(0, 1).contiguous()
        logits = self.head(hidden)
        columns = logits.shape[-1]
        logits = F.pad(logits, (TP.rank * columns, (TP.size - 1 - TP.rank) * columns))
        whole: Tensor = SumOverRanks.apply(logits)  # type: ignore[no-untyped-call]
        return whole


def parallelize(model: Net, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    TP.group = mesh["tp"].get_group()
    TP.size = mesh["tp"].size()
    TP.rank = mesh["tp"].get_local_rank()
    TP.bug = options.get("bug", False)
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear):
            axis = 1 if name.endswith("down") else 0
            module.weight.data = module.weight.data.chunk(TP.size, axis)[TP.rank].clone()
