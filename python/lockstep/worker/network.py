"""Chooses the network interface for Gloo."""

import fcntl
import os
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress

_SIOCGIFADDR = 0x8915
# struct ifreq: the interface's name, then a sockaddr_in's family and port, its address, and padding.
_IFREQ = struct.Struct("16s4x4s16x")


def choose_gloo_interface(hosts: Sequence[str], rank: int) -> None:
    """Points Gloo at the interface that leads to the other hosts, unless the user chose one.

    Gloo tells its peers the address of this host's own name, which Debian sets to 127.0.1.1.
    """
    if len(set(hosts)) == 1:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    if "GLOO_SOCKET_IFNAME" in os.environ:
        return
    own = hosts[rank]
    for peer in dict.fromkeys(host for host in hosts if host != own):
        source = _address_towards(peer)
        if source is None:
            continue
        if source != _address_of(own) and (interface := _interface_with(source)):
            os.environ["GLOO_SOCKET_IFNAME"] = interface
        return


def _address_of(host: str) -> str | None:
    with suppress(OSError):
        return socket.gethostbyname(host)
    return None


def _address_towards(peer: str) -> str | None:
    # Connecting a datagram socket only looks up the route. It sends nothing, so any port will do.
    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((peer, 1))
        return str(probe.getsockname()[0])
    return None


def _interface_with(address: str) -> str | None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        for _, name in socket.if_nameindex():
            # It fails for an interface without an IPv4 address.
            with suppress(OSError):
                _, found = _IFREQ.unpack(
                    fcntl.ioctl(handle, _SIOCGIFADDR, _IFREQ.pack(os.fsencode(name), b""))
                )
                if socket.inet_ntoa(found) == address:
                    return name
    return None
