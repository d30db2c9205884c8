"""Sets up the torch.distributed process group of one run's workers."""

import os
import socket
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from .channel import Json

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
        rank, size, host, port = (request[key] for key in ("rank", "size", "host", "port"))
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), LOCAL_RANK=str(device.index or 0))
        if request["one_host"]:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
            os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        store: dist.Store
        if size == 1:
            store = dist.HashStore()
        elif self._listener is None:
            store = dist.TCPStore(host, port, size, timeout=_TIMEOUT, use_libuv=False)
        else:
            listener = self._listener.detach()
            store = dist.TCPStore(
                host, port, size, True, _TIMEOUT, master_listen_fd=listener, use_libuv=False
            )
        dist.init_process_group(request["backend"], store=store, rank=rank, world_size=size, timeout=_TIMEOUT)
        names, degrees = zip(*request["mesh"], strict=True)
        return init_device_mesh(device.type, degrees, mesh_dim_names=names)
