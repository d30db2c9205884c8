"""All-reduces with a backward, for the layers that an adapter shards itself."""

from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh


def summed(part: torch.Tensor, mesh: DeviceMesh) -> torch.Tensor:
    total = part.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total, group=mesh.get_group())
    return total


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, mesh: DeviceMesh, in_forward: bool) -> torch.Tensor:
        context.mesh, context.in_forward = mesh, in_forward
        return summed(tensor, mesh) if in_forward else tensor.view_as(tensor)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return gradients[0] if context.in_forward else summed(gradients[0], context.mesh), None, None


def sum_in_forward(part: torch.Tensor, mesh: DeviceMesh) -> torch.Tensor:
    """For the result of a sharded layer. Each term gets the gradient of the sum."""
    total: torch.Tensor = _Sum.apply(part, mesh, True)  # type: ignore[no-untyped-call]
    return total


def sum_in_backward(whole: torch.Tensor, mesh: DeviceMesh) -> torch.Tensor:
    """For a replicated input of a sharded layer, to which each rank adds a part of the gradient."""
    if not whole.requires_grad:
        return whole
    same: torch.Tensor = _Sum.apply(whole, mesh, False)  # type: ignore[no-untyped-call]
    return same
