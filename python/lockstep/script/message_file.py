"""Writes messages with tensors to a file. runner/check/script/message_file.h reads it.

A message is the length of its JSON body, that body, and the tensor's bytes if the body has a `dtype`. The
body and the bytes are each padded, so that the next part starts at a multiple of 64.
"""

import json
import struct
from pathlib import Path

import torch

from ..worker.channel import Json
from ..worker.tensors import dtype_name, wire_dtype

_LENGTH = struct.Struct("<Q")
_ALIGNMENT = 64
_BUFFER_BYTES = 4 << 20


class MessageFile:
    def __init__(self, path: Path) -> None:
        """Raises FileExistsError if there is such a file."""
        self._file = path.open("xb")
        self._buffer = bytearray(_BUFFER_BYTES)

    def write(self, body: Json) -> None:
        text = json.dumps(body).encode()
        text += b" " * (-(_LENGTH.size + len(text)) % _ALIGNMENT)
        self._file.write(_LENGTH.pack(len(text)) + text)

    def send(self, body: Json, tensor: torch.Tensor) -> None:
        dtype = wire_dtype(tensor.dtype)
        self.write({**body, "dtype": dtype_name(dtype), "shape": list(tensor.shape)})
        self._write_values(tensor.detach(), torch.frombuffer(self._buffer, dtype=dtype))
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))

    def _write_values(self, values: torch.Tensor, room: torch.Tensor) -> None:
        """Splits a large tensor along its own axes, because flattening may copy it."""
        if values.numel() <= len(room):
            room[: values.numel()].view(values.shape).copy_(values)
            self._file.write(memoryview(self._buffer)[: values.numel() * room.dtype.itemsize])
            return
        for part in values.chunk(2) if len(values) > 1 else values:
            self._write_values(part, room)

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()
