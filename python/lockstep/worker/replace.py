"""Replaces the tensors in a module's result, for jitter and for the module replay of `lockstep explain`."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch


class _Substitute(torch.autograd.Function):
    """Passes the gradient of a substitute on to the tensor that it replaces."""

    @staticmethod
    def forward(_context: object, _tensor: torch.Tensor, make: Callable[[], torch.Tensor]) -> torch.Tensor:
        return make()

    @staticmethod
    def backward(_context: object, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradients[0], None


def with_local_values(tensor: torch.Tensor, local: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Returns a tensor or DTensor like `tensor`, with `values` in place of its local part `local`."""
    substitute: torch.Tensor = _Substitute.apply(  # type: ignore[no-untyped-call]
        tensor, lambda: _rebuilt(tensor, local, values)
    )
    return substitute


def _rebuilt(tensor: torch.Tensor, local: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    fresh = torch.empty_like(local).copy_(values)
    whole: Any = tensor
    if not hasattr(whole, "device_mesh"):
        return fresh
    for dim, placement in enumerate(whole.placements):
        # Undo local_part(), which divided by the number of ranks to turn the average into a sum.
        if placement.is_partial() and placement.reduce_op == "avg":
            fresh *= whole.device_mesh.size(dim)
    rebuilt: torch.Tensor = type(whole).from_local(
        fresh, whole.device_mesh, whole.placements, run_check=False, shape=whole.shape, stride=whole.stride()
    )
    return rebuilt


def with_tensors(value: Any, tensors: Iterator[torch.Tensor]) -> Any:
    """Returns `value` with its tensors replaced in the order of `tensors_in`. Other parts are shared."""
    if isinstance(value, torch.Tensor):
        return next(tensors)
    if isinstance(value, Mapping):
        old = dict(value.items())
    elif isinstance(value, tuple | list):
        old = dict(enumerate(value))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        old = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    else:
        return value
    new = {key: with_tensors(item, tensors) for key, item in old.items()}
    changed = {key: item for key, item in new.items() if item is not old[key]}
    if not changed:
        return value
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(new.values())
    rebuilt: Any = copy.copy(value)
    for key, item in changed.items():
        if isinstance(value, Mapping | list):
            rebuilt[key] = item
        else:
            object.__setattr__(rebuilt, key, item)  # It may be frozen.
    return rebuilt
