"""Keeps the rendezvous of a script on one host private to its ranks."""

import contextlib
import importlib
import socket
from typing import Any
from unittest import mock

from ..worker.channel import Json

_LOOPBACK = "127.0.0.1"


def keep_rendezvous_local(group: Json) -> None:
    """torch would listen on every interface, and on a port that the script may fix for all its runs."""
    if len(set(group["hosts"])) > 1:
        return
    module: Any = importlib.import_module("torch.distributed.rendezvous")
    make_store = module.TCPStore
    ports: dict[int, int] = {}

    def local_store(
        host_name: str, port: int, world_size: int, is_master: bool, *rest: Any, **named: Any
    ) -> Any:
        if host_name in (_LOOPBACK, "localhost"):
            host_name, port = _LOOPBACK, ports.setdefault(port, port if ports else group["port"])
            # The store of an earlier process group may still be listening, and then serves this one too.
            with contextlib.suppress(OSError):
                named |= (
                    {"master_listen_fd": socket.create_server((_LOOPBACK, port)).detach()}
                    if is_master
                    else {}
                )
            named["use_libuv"] = False
        return make_store(host_name, port, world_size, is_master, *rest, **named)

    mock.patch.object(module, "TCPStore", local_store).start()
