"""Which operators a forward ran, to tell whether a patch changed anything."""

import hashlib
from collections.abc import Callable

import torch


def hash_operators(forward: Callable[[], object]) -> int:
    """Of the operators' names, and their inputs' shapes and types.

    The profiler only watches, where a dispatch mode would turn off compilation and fast paths. The order
    is left out, because collectives run on threads of their own.
    """
    with torch.autograd.profiler.profile(record_shapes=True, use_kineto=True) as profile:
        forward()
    assert profile.kineto_results is not None
    events = profile.kineto_results.events()
    calls = sorted(f"{each.name()} {each.shapes()} {each.dtypes()}" for each in events if "::" in each.name())
    return int.from_bytes(hashlib.blake2b("\n".join(calls).encode(), digest_size=8).digest(), "little")
