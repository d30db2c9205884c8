"""Fully sharded LoRA, served from slots that are sized for a larger rank than the adapter has.

The bug splits A by the adapter's rank, so the gathered result has its zeros between the shards and B has them
last.
"""

from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

TP = SimpleNamespace(group=None, size=1, rank=0, bug=False)
MAX_RANK = 8


def all_gather(x: Tensor) -> Tensor:
    parts = [torch.empty_like(x) for _ in range(TP.size)]
    dist.all_gather(parts, x, group=TP.group)
    return torch.cat(parts, -1)


class ColumnLinearWithLora(nn.Module):
    def __init__(self, inputs: int, outputs: int, rank: int) -> None:
        super().__init__()
        self.base = nn.Linear(inputs, outputs, bias=False)
        self.lora_a = nn.Parameter(torch.zeros(rank, inputs))
        self.lora_b = nn.Parameter(torch.zeros(outputs, rank))

    def fill_slots(self) -> tuple[Tensor, Tensor]:
        rank, inputs = self.lora_a.shape
        slot_a = self.lora_a.new_zeros(MAX_RANK // TP.size, inputs)
        rows = (rank if TP.bug else MAX_RANK) // TP.size
        part = self.lora_a[TP.rank * rows : (TP.rank + 1) * rows]
        slot_a[: len(part)] = part
        slot_b = F.pad(self.lora_b.chunk(TP.size)[TP.rank], (0, MAX_RANK - rank))
        return slot_a, slot_b

    def forward(self, x: Tensor) -> Tensor:
        slot_a, slot_b = self.fill_slots()
        shrunk = all_gather(F.linear(x, slot_a))
        result: Tensor = self.base(x) + F.linear(shrunk, slot_b)
        return result


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(32)
        self.up = ColumnLinearWithLora(32, 64, rank=4)
        self.down = nn.Linear(64, 32, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        update: Tensor = self.down(F.silu(self.up(self.norm(x))))
        dist.all_reduce(update, group=TP.group)
        return x + update


def build() -> nn.Module:
    return nn.Sequential(Block(), Block())


def parallelize(model: nn.Module, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    TP.group = mesh["tp"].get_group()
    TP.size = mesh["tp"].size()
    TP.rank = mesh["tp"].get_local_rank()
    TP.bug = options.get("bug", False)
    for module in model.modules():
        if isinstance(module, Block):
            for linear, axis in ((module.up.base, 0), (module.down, 1)):
                linear.weight.data = linear.weight.data.chunk(TP.size, axis)[TP.rank].clone()
