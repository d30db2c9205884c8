"""What a model itself says about how a tap lies on the ranks. The rest is inferred by the rank."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh

from .channel import Json

# For each axis of the layout that something is known about.
Spreads = dict[str, Json]
# From the position of a tensor in a module's result, and the tensor.
SpreadRule = Callable[[int, torch.Tensor], Spreads]

REPLICATED: Json = {"kind": "replicated"}
_PARTIAL: Json = {"kind": "partial"}


def shard(axis: int, segments: Sequence[int] = ()) -> Json:
    return {"kind": "shard", "axis": axis, "segments": list(segments)}


def always(axes: Iterable[str], spread: Json) -> SpreadRule:
    return lambda _index, _tensor: dict.fromkeys(axes, spread)


@dataclass
class Parallelized:
    """What an adapter made of a model."""

    model: Any
    rules: dict[torch.nn.Module, SpreadRule] = field(default_factory=dict)
    # What lockstep supplied in place of the library's own code.
    stand_ins: list[str] = field(default_factory=list)


def local_part(tensor: torch.Tensor, mesh: DeviceMesh) -> tuple[torch.Tensor, Spreads]:
    """This rank's plain tensor, and a DTensor's placements."""
    spreads: Spreads = {}
    whole: Any = tensor
    if hasattr(whole, "device_mesh") and hasattr(whole, "to_local"):
        tensor = whole.to_local()
        for dim, placement in enumerate(whole.placements):
            axes = _axes_along(whole.device_mesh, dim, mesh)
            if placement.is_replicate():
                spreads.update(dict.fromkeys(axes, REPLICATED))
            # Subclasses, such as a strided shard, mean something else.
            elif type(placement).__name__ == "Shard":
                spreads.update(dict.fromkeys(axes, shard(placement.dim)))
            elif type(placement).__name__ == "Partial" and placement.reduce_op in ("sum", "avg"):
                spreads.update(dict.fromkeys(axes, _PARTIAL))
                if placement.reduce_op == "avg":
                    tensor = tensor / whole.device_mesh.size(dim)
    functional = sys.modules.get("torch.distributed._functional_collectives")
    if functional is not None and isinstance(tensor, functional.AsyncCollectiveTensor):
        tensor = tensor.trigger_wait()
    return tensor if tensor.layout == torch.strided else tensor.to_dense(), spreads


def _axes_along(theirs: DeviceMesh, dim: int, ours: DeviceMesh) -> list[str]:
    """The axes of the layout that one dimension of any mesh runs along. None if it is not in rank order."""
    ranks = theirs.mesh.movedim(dim, 0).reshape(theirs.size(dim), -1)[:, 0].tolist()
    if ranks != sorted(ranks):
        return []
    places = torch.stack([(ours.mesh == rank).nonzero()[0] for rank in ranks])
    spans = {name: len(set(places[:, i].tolist())) for i, name in enumerate(ours.mesh_dim_names or ())}
    axes = [name for name, span in spans.items() if span > 1]
    return axes if all(spans[name] == ours[name].size() for name in axes) else []
