"""Messages over a socket pair. This module does not import torch.

A message is a length, a JSON body, as many raw bytes as the body's `enclosed` says, and at most one file
descriptor. runner/engine/pyworker/channel.h is the other end.
"""

import json
import os
import socket
import struct
from dataclasses import dataclass
from typing import Any

from .buffers import Buffers

Json = dict[str, Any]

_LENGTH = struct.Struct("=Q")
_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False)


class ChannelClosed(BaseException):
    """The rank closed the socket. Not an Exception, so that a model's own handlers don't catch it."""


@dataclass(frozen=True)
class Message:
    body: Json
    descriptor: int | None
    enclosed: bytearray


class Channel:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        self.buffers = Buffers()
        self._is_unconfirmed = False

    def close(self) -> None:
        self._socket.close()

    def keep_across_exec(self) -> int:
        """Returns the descriptor."""
        self._socket.set_inheritable(True)
        return self._socket.fileno()

    def send(self, body: Json, descriptor: int | None = None, enclosed: bytes | bytearray = b"") -> None:
        """The rank answers a body that has `confirm` once it has dealt with it. Tensors may follow it."""
        if body.get("confirm") or "dtype" not in body:
            self._await_confirmation()
        self._is_unconfirmed |= "confirm" in body
        text = _ENCODER.encode(body).encode(errors="replace")
        frame = _LENGTH.pack(len(text)) + text + enclosed
        try:
            sent = 0 if descriptor is None else socket.send_fds(self._socket, [frame], [descriptor])
            if sent < len(frame):
                self._socket.sendall(frame[sent:])
        except ConnectionError as error:
            raise ChannelClosed from error

    def receive(self) -> Message:
        self._await_confirmation()
        return self._receive()

    def _await_confirmation(self) -> None:
        if self._is_unconfirmed:
            self._is_unconfirmed = False
            self._receive()

    def _receive(self) -> Message:
        try:
            start, descriptors, _, _ = socket.recv_fds(self._socket, _LENGTH.size, 1)
            (length,) = _LENGTH.unpack(start + self._read(_LENGTH.size - len(start)))
            body = json.loads(self._read(length))
            return Message(body, descriptors[0] if descriptors else None, self._read(body.get("enclosed", 0)))
        except ConnectionError as error:
            raise ChannelClosed from error

    def ask(self, body: Json, descriptor: int | None = None) -> Message:
        self.send(body, descriptor)
        return self.receive()

    def _read(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            part = self._socket.recv(size - len(data))
            if not part:
                raise ChannelClosed
            data += part
        return data
