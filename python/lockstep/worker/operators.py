"""Hashes a forward's operators and values, to detect a patch that changes nothing."""

import hashlib
from collections.abc import Callable

import torch
from torch.distributed.device_mesh import DeviceMesh

from ..tap_key import OUTPUT, TapKey
from .placements import local_part
from .results import Result
from .tensors import weighted_sum


class OperatorProfile(torch.autograd.profiler.profile):
    """The profiler, because a dispatch mode would disable compilation and fast paths."""

    def __init__(self) -> None:
        super().__init__(record_shapes=True, use_kineto=True)

    def hash(self) -> int:
        """Hashes the operators' names, and their inputs' shapes and dtypes.

        The order is ignored, because collectives run on their own threads.
        """
        assert self.kineto_results is not None
        events = (each for each in self.kineto_results.events() if "::" in each.name())
        return _hash_of(sorted(f"{each.name()} {each.shapes()} {each.dtypes()}" for each in events))


def hash_operators(forward: Callable[[], object]) -> tuple[int, object]:
    """Also returns the result."""
    profile = OperatorProfile()
    with profile:
        result = forward()
    return profile.hash(), result


def hash_values(model: torch.nn.Module, result: object, mesh: DeviceMesh) -> int:
    """Hashes sums of the weights, gradients and result, which are cheaper to fetch than their bytes."""
    sums = []
    parts = (part.tensor for part in Result(TapKey(OUTPUT), result).parts())
    gradients = (each.grad for each in model.parameters() if each.grad is not None)
    for tensor in (*model.parameters(), *gradients, *model.buffers(), *parts):
        if tensor.is_meta or tensor.is_nested:
            continue
        values = local_part(tensor.detach(), mesh)[0]
        values = values.abs() if values.is_complex() else values
        sums.append(repr(sum(map(weighted_sum, values.flatten().split(1 << 20)))))
    return _hash_of(sums)


def _hash_of(lines: list[str]) -> int:
    return int.from_bytes(hashlib.blake2b("\n".join(lines).encode(), digest_size=8).digest(), "little")
