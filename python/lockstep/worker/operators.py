"""Hashes a forward's operators and values, to detect a patch that changes nothing."""

import hashlib
from collections.abc import Callable

import torch
from torch.distributed.device_mesh import DeviceMesh

from ..tap_key import OUTPUT, TapKey
from .placements import local_part
from .results import Result
from .tensors import weighted_sum


def hash_operators(forward: Callable[[], object]) -> tuple[int, object]:
    """Hashes the operators' names, and their inputs' shapes and dtypes. Also returns the result.

    It uses the profiler, because a dispatch mode would disable compilation and fast paths. The order is
    ignored, because collectives run on their own threads.
    """
    with torch.autograd.profiler.profile(record_shapes=True, use_kineto=True) as profile:
        result = forward()
    assert profile.kineto_results is not None
    events = profile.kineto_results.events()
    calls = sorted(f"{each.name()} {each.shapes()} {each.dtypes()}" for each in events if "::" in each.name())
    return _hash_of(calls), result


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
