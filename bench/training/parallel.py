"""The process groups and the differentiable collectives of a small training engine."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh


@dataclass
class Axis:
    size: int = 1
    rank: int = 0
    group: Any = None

    def sum(self, part: Tensor) -> Tensor:
        total = part.clone(memory_format=torch.contiguous_format)
        if self.size > 1:
            dist.all_reduce(total, group=self.group)
        return total

    def gather(self, part: Tensor, dim: int = 1) -> Tensor:
        if self.size == 1:
            return part.clone()
        parts = [part.new_empty(part.shape) for _ in range(self.size)]
        dist.all_gather(parts, part.contiguous(), group=self.group)
        return torch.cat(parts, dim)

    def own(self, whole: Tensor, dim: int = 1) -> Tensor:
        return whole.chunk(self.size, dim)[self.rank].clone()

    def scatter_sum(self, part: Tensor) -> Tensor:
        return self.own(self.sum(part))

    def global_rank(self, rank: int) -> int:
        return int(dist.get_global_rank(self.group, rank % self.size))


@dataclass
class Engine:
    tp: Axis = field(default_factory=Axis)
    # Context parallelism, with the tokens in zigzag order.
    ring: Axis = field(default_factory=Axis)
    pp: Axis = field(default_factory=Axis)
    ep: Axis = field(default_factory=Axis)
    dp: Axis = field(default_factory=Axis)
    # The layout's options.
    sequence: bool = False
    micro_batches: int = 1
    checkpoint: str = ""
    loss_scale: float = 1
    zero: bool = False
    fault: str = ""

    def configure(self, mesh: DeviceMesh, options: dict[str, Any]) -> None:
        for name in mesh.mesh_dim_names or ():
            setattr(self, name, Axis(mesh[name].size(), mesh.get_local_rank(name), mesh.get_group(name)))
        vars(self).update(options)

    def positions(self, length: int, rank: int) -> Tensor:
        chunks = torch.arange(length).chunk(2 * self.ring.size)
        return torch.cat([chunks[rank], chunks[-1 - rank]])


ENGINE = Engine()


class _Collective(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor, forward: Any, backward: Any) -> Any:
        context.collective = backward
        return forward(tensor)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        return context.collective(gradients[0]), None, None


def collective(
    tensor: Tensor, forward: Callable[[Tensor], Tensor], backward: Callable[[Tensor], Tensor]
) -> Tensor:
    result: Tensor = _Collective.apply(tensor, forward, backward)  # type: ignore[no-untyped-call]
    return result


def enter(x: Tensor) -> Tensor:
    """Before a column-parallel layer."""
    tp = ENGINE.tp
    return collective(x, tp.gather, tp.scatter_sum) if ENGINE.sequence else collective(x, torch.clone, tp.sum)


def leave(x: Tensor) -> Tensor:
    """After a row-parallel layer."""
    tp = ENGINE.tp
    return collective(x, tp.scatter_sum, tp.gather) if ENGINE.sequence else collective(x, tp.sum, torch.clone)
