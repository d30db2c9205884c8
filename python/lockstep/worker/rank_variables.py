"""The environment variables that torchrun gives a rank. This module does not import torch."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from .channel import Json

_NAMES = (
    *("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    *("GROUP_RANK", "GROUP_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"),
)


def rank_variables(group: Json, gpu: int | None) -> dict[str, str]:
    """With a GPU, LOCAL_RANK is its index, because that is what code uses the variable for."""
    rank, hosts = group["rank"], group["hosts"]
    host, distinct = hosts[rank], list(dict.fromkeys(hosts))
    local_rank = hosts[:rank].count(host) if gpu is None else gpu
    values = (
        *(rank, len(hosts), local_rank, hosts.count(host)),
        *(distinct.index(host), len(distinct), group["address"], group["port"]),
    )
    return dict(zip(_NAMES, map(str, values), strict=True))


@contextlib.contextmanager
def on_reading_rank(react: Callable[[], None]) -> Iterator[None]:
    """Calls `react` before any code gets one of the variables, or learns that it is unset."""
    # Otherwise every copy of the environment would read those that lockstep was started with.
    for name in _NAMES:
        os.environ.pop(name, None)
    environment: Any = type(os.environ)
    read = environment.__getitem__

    def watched(variables: Any, name: str) -> Any:
        if name in _NAMES:
            react()
        return read(variables, name)

    environment.__getitem__ = watched
    try:
        yield
    finally:
        environment.__getitem__ = read
