"""Says how a parameter's gradient is still to be reduced over the ranks, or has been averaged."""

import math
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist

from .channel import Json
from .placements import Parallelized, RankGrid

_BATCH_AXES = ("dp", "fsdp")


class Reductions:
    """A step does all its reductions itself. Without one, lockstep stands in for the trainer."""

    def __init__(
        self, parallelized: Parallelized, mesh: RankGrid, unreduced: list[str] | None, has_step: bool
    ) -> None:
        self._mesh = mesh
        self._sizes = dict(zip(mesh.mesh_dim_names or (), mesh.mesh.shape, strict=True))
        self._has_step = has_step
        default = [] if has_step else ["dp", *parallelized.unreduced]
        self._unreduced = set(default if unreduced is None else unreduced)
        # By the id of a parameter: the axes over which DDP or FSDP averages its gradient.
        self._averaged: dict[int, set[str]] = {}
        model = parallelized.model
        for module in model.modules() if isinstance(model, torch.nn.Module) and not has_step else ():
            # A case that lists its unreduced axes may run DDP under no_sync().
            if isinstance(module, torch.nn.parallel.DistributedDataParallel) and unreduced is None:
                self._add(module.parameters(), dist.get_process_group_ranks(module.process_group))
            for group in _fsdp_groups(module):
                sharded = (each.sharded_param for each in group.fsdp_params)
                self._add(sharded, group.mesh_info.mesh.mesh.flatten().tolist())

    def of(self, parameter: torch.Tensor, partial_axes: Iterable[str]) -> Json:
        """`partial_axes` are those over which the gradient is a DTensor's partial sum."""
        averaged = self._averaged.get(id(parameter), set())
        summed = (self._unreduced - averaged) | set(partial_axes)
        if not self._has_step:
            averaged = averaged | (set(_BATCH_AXES) - summed)
        return {
            "summed_axes": [axis for axis, size in self._sizes.items() if axis in summed and size > 1],
            "averaged_over": math.prod(self._sizes.get(axis, 1) for axis in averaged),
        }

    def _add(self, parameters: Iterable[torch.Tensor], ranks: list[int]) -> None:
        places = torch.stack([(self._mesh.mesh == rank).nonzero()[0] for rank in ranks])
        axes = {axis for dim, axis in enumerate(self._sizes) if len(places[:, dim].unique()) > 1}
        for parameter in parameters:
            self._averaged.setdefault(id(parameter), set()).update(axes)


def _fsdp_groups(module: Any) -> list[Any]:
    if not hasattr(module, "_get_fsdp_state"):
        return []
    state = module._get_fsdp_state()
    if hasattr(state, "_fsdp_param_groups"):
        return list(state._fsdp_param_groups)
    return [state._fsdp_param_group] if state._fsdp_param_group else []
