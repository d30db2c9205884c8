"""Finds the layout axes along which a forward communicates."""

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from .channel import Json
from .placements import RankGrid


class Traffic:
    """A collective spans its whole group, and a send only its two ends, whatever group it goes through.

    Collectives are counted from the groups' sequence numbers, without intercepting them. Sends are
    intercepted, because those numbers do not name the peer, and only some back ends count sends in them.
    """

    def __init__(self, mesh: RankGrid) -> None:
        self._names = mesh.mesh_dim_names or ()
        self._places = {rank: (mesh.mesh == rank).nonzero()[0].tolist() for rank in range(mesh.mesh.numel())}
        # By group: the part of its sequence number that is not due to this forward's collectives.
        self._explained: Counter[Any] = Counter()
        self._sends: Counter[tuple[int, ...]] = Counter()
        # In torch 2.4, NCCL counts the start of a batch of sends as a collective.
        for name in ("send", "recv", "recv_anysource", "_start_coalescing"):
            setattr(dist.ProcessGroup, name, self._watched(getattr(dist.ProcessGroup, name), name == "send"))

    def begin(self) -> None:
        self._explained = _sequence_numbers()
        self._sends.clear()

    def has_sent(self) -> bool:
        return bool(self._sends)

    def finish(self) -> Json:
        by_ranks = self._sends.copy()
        for group, count in (_sequence_numbers() - self._explained).items():
            by_ranks[tuple(dist.get_process_group_ranks(group))] += count
        axes = [
            name
            for dim, name in enumerate(self._names)
            if any(len({self._places[rank][dim] for rank in ranks}) > 1 for ranks in by_ranks)
        ]
        return {"collectives": by_ranks.total(), "axes_used": axes}

    def _watched(self, method: Callable[..., Any], is_send: bool) -> Callable[..., Any]:
        @functools.wraps(method)
        def watched(group: Any, *args: Any, **kwargs: Any) -> Any:
            if group not in _groups():
                return method(group, *args, **kwargs)
            before = group._get_sequence_number_for_group()
            work = method(group, *args, **kwargs)
            self._explained[group] += group._get_sequence_number_for_group() - before
            if is_send:
                peer = args[1] if len(args) > 1 else kwargs["dstRank"]
                self._sends[dist.get_rank(), dist.get_global_rank(group, peer)] += 1
            return work

        return watched


def _groups() -> Any:
    return dist.distributed_c10d._world.pg_map


def _sequence_numbers() -> Counter[Any]:
    return Counter({group: group._get_sequence_number_for_group() for group in _groups() if group.size() > 1})
