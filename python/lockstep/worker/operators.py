"""Hashes the operators that a forward runs, to detect a patch that changes nothing."""

import hashlib
from collections.abc import Callable

import torch


def hash_operators(forward: Callable[[], object]) -> int:
    """Hashes the operators' names, and their inputs' shapes and dtypes.

    It uses the profiler, because a dispatch mode would disable compilation and fast paths. The order is
    ignored, because collectives run on their own threads.
    """
    with torch.autograd.profiler.profile(record_shapes=True, use_kineto=True) as profile:
        forward()
    assert profile.kineto_results is not None
    events = profile.kineto_results.events()
    calls = sorted(f"{each.name()} {each.shapes()} {each.dtypes()}" for each in events if "::" in each.name())
    return int.from_bytes(hashlib.blake2b("\n".join(calls).encode(), digest_size=8).digest(), "little")
