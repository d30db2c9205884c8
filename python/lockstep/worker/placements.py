"""Placements that the model states: how a tap is distributed over the ranks. The rank infers the rest."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from .channel import Json

# By layout axis. An axis with an unknown placement is left out.
Placements = dict[str, Json]
# Takes a tensor's position in a module's result, and the tensor.
PlacementRule = Callable[[int, torch.Tensor], Placements]

REPLICATED: Json = {"kind": "replicated"}
_PARTIAL: Json = {"kind": "partial"}


class RankGrid(Protocol):
    """The ranks along each axis. A DeviceMesh is one, but a script's ranks may have no process group."""

    @property
    def mesh(self) -> torch.Tensor: ...

    @property
    def mesh_dim_names(self) -> tuple[str, ...] | None: ...


def shard(axis: int, segments: Sequence[int] = ()) -> Json:
    return {"kind": "shard", "axis": axis, "segments": list(segments)}


def always(axes: Iterable[str], placement: Json) -> PlacementRule:
    return lambda _index, _tensor: dict.fromkeys(axes, placement)


@dataclass
class Parallelized:
    """A model after an adapter has parallelized it."""

    model: Any
    rules: dict[torch.nn.Module, PlacementRule] = field(default_factory=dict)
    # Descriptions of the library code that lockstep replaced.
    stand_ins: list[str] = field(default_factory=list)
    # The axes over which the library leaves the sum of the parameters' gradients to the trainer.
    unreduced: list[str] = field(default_factory=list)


def local_part(tensor: torch.Tensor, mesh: RankGrid) -> tuple[torch.Tensor, Placements]:
    """Returns this rank's plain tensor and, for a DTensor, its placements."""
    placements: Placements = {}
    whole: Any = tensor
    if hasattr(whole, "device_mesh") and hasattr(whole, "to_local"):
        tensor = whole.to_local()
        for dim, placement in enumerate(whole.placements):
            axes = _axes_along(whole.device_mesh, dim, mesh)
            if placement.is_replicate():
                placements.update(dict.fromkeys(axes, REPLICATED))
            # Subclasses, such as a strided shard, mean something else.
            elif type(placement).__name__ == "Shard":
                placements.update(dict.fromkeys(axes, shard(placement.dim)))
            elif type(placement).__name__ == "Partial" and placement.reduce_op in ("sum", "avg"):
                placements.update(dict.fromkeys(axes, _PARTIAL))
                if placement.reduce_op == "avg":
                    tensor = tensor / whole.device_mesh.size(dim)
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    functional = sys.modules.get("torch.distributed._functional_collectives")
    if functional is not None and isinstance(tensor, functional.AsyncCollectiveTensor):
        tensor = tensor.trigger_wait()
    return tensor if tensor.layout == torch.strided else tensor.to_dense(), placements


def _axes_along(theirs: RankGrid, dim: int, ours: RankGrid) -> list[str]:
    """Returns the layout axes that dimension `dim` of `theirs` spans; none unless it is in rank order."""
    ranks = theirs.mesh.movedim(dim, 0).reshape(theirs.mesh.shape[dim], -1)[:, 0].tolist()
    if ranks != sorted(ranks):
        return []
    places = torch.stack([(ours.mesh == rank).nonzero()[0] for rank in ranks])
    spans = {name: len(set(places[:, i].tolist())) for i, name in enumerate(ours.mesh_dim_names or ())}
    axes = [name for name, span in spans.items() if span > 1]
    is_whole = all(span in (1, size) for span, size in zip(spans.values(), ours.mesh.shape, strict=True))
    return axes if is_whole else []
