"""Sets up the torch.distributed process group of one run's workers."""

import os
import socket
from datetime import timedelta
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from .channel import Json
from .network import choose_gloo_interface
from .rank_variables import rank_variables
from .staging import stage_through_host

# Long enough that lockstep's own timeouts always expire first.
_TIMEOUT = timedelta(days=1)


class Group:
    def __init__(self) -> None:
        self._listener: socket.socket | None = None

    def listen(self, one_host: bool) -> int:
        """Opens the rendezvous socket on the first rank, and returns its port."""
        self._listener = socket.create_server(("127.0.0.1" if one_host else "", 0))
        port: int = self._listener.getsockname()[1]
        return port

    def join(self, request: Json, device: torch.device) -> DeviceMesh:
        rank, size, backend = request["rank"], len(request["hosts"]), request["backend"]
        os.environ.update(rank_variables(request, device.index))
        choose_gloo_interface(request["hosts"], rank)
        if device.type == "cuda":
            torch.cuda.set_device(device)
            if backend == "gloo":
                stage_through_host()
        store = self._store(request["address"], request["port"], size)
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_TIMEOUT)
        if backend == "nccl" and size > 1:
            # NCCL connects in a group's first collective. Until then, a barrier may guess the wrong GPU, and
            # a batch of sends among only some ranks hangs.
            dist.all_reduce(torch.zeros(1, device=device))
        _adapt_later_groups(backend)
        names, degrees = zip(*request["mesh"], strict=True)
        return init_device_mesh(device.type, degrees, mesh_dim_names=names)

    def _store(self, address: str, port: int, size: int) -> dist.Store:
        if size == 1:
            return dist.HashStore()
        if self._listener is None:
            return dist.TCPStore(address, port, size, timeout=_TIMEOUT, use_libuv=False)
        listener = self._listener.detach()
        return dist.TCPStore(address, port, size, True, _TIMEOUT, master_listen_fd=listener, use_libuv=False)


def _adapt_later_groups(run_backend: str) -> None:
    """Covers the groups of every mesh, and those that the user's code or a library makes."""
    initialize = dist.init_process_group

    def init_process_group(*arguments: Any, **named: Any) -> None:
        """Code that finds torchrun's variables may go on to this."""
        if not dist.is_initialized():
            initialize(*arguments, **named)

    if run_backend == "gloo":
        use_gloo_for_nccl()
    mock.patch.object(distributed_c10d, "_get_default_timeout", return_value=_TIMEOUT).start()
    mock.patch.object(dist, "init_process_group", init_process_group).start()


def use_gloo_for_nccl() -> None:
    """Where the run cannot use NCCL, no group can. Some releases ask for it in a mesh on any GPU host."""
    make, initialize = distributed_c10d._new_group_with_tag, dist.init_process_group

    def new_group(
        ranks: Any = None, timeout: Any = None, backend: Any = None, *rest: Any, **named: Any
    ) -> Any:
        if "nccl" in str(backend).lower():
            backend, rest = "gloo", (None, *rest[1:])  # Without NCCL's options.
        return make(ranks, timeout, backend, *rest, **named)

    def init_process_group(backend: Any = None, *rest: Any, **named: Any) -> None:
        if "nccl" in str(backend).lower() or (backend is None and torch.cuda.is_available()):
            backend = "gloo"
            named = {key: named[key] for key in named if key not in ("pg_options", "device_id")}
        initialize(backend, *rest, **named)

    mock.patch.object(distributed_c10d, "_new_group_with_tag", new_group).start()
    mock.patch.object(dist, "init_process_group", init_process_group).start()
