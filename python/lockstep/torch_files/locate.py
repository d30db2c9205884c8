"""Lists the tensors in files of `torch.save`, with their places in the file. Reads none of their values.

The one argument is a socket's descriptor. A request is a path that ends with a zero byte. The reply is a line
of JSON, {"tensors": [...]} or {"error": "..."}. runner/base/formats/torch_file.cpp is the other end.
"""

import bisect
import contextlib
import io
import json
import os
import pickle
import re
import socket
import struct
import sys
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

# After this, the process exits to free its memory. The other end starts another when it needs one.
_IDLE_SECONDS = 20
_SAVE_AGAIN = "load it in your own code, and save only its tensors again"


class UnreadableError(Exception):
    """The message says why."""


class Block(NamedTuple):
    """Memory of a loaded storage, and the place in the file that has its bytes."""

    address: int
    size: int
    offset: int


class SkippingReader(io.BufferedReader):
    """For the format before torch 1.6, which torch cannot map. Notes where each storage is, and skips it."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self._size = path.stat().st_size
        self.blocks: list[Block] = []

    def fileno(self) -> int:
        # With a descriptor, torch would not call `readinto`.
        raise io.UnsupportedOperation

    def readinto(self, buffer: Any, /) -> int:
        size = min(len(buffer), self._size - self.tell())
        self.blocks.append(Block(torch.frombuffer(buffer, dtype=torch.uint8).data_ptr(), size, self.tell()))
        # Each storage starts with a count of 8 bytes, which torch needs.
        if size <= 8:
            return super().readinto(buffer)
        self.seek(size, os.SEEK_CUR)
        return size


def _load_legacy(path: Path) -> tuple[object, list[Block]]:
    with SkippingReader(path) as file:
        return torch.load(file, map_location="cpu", weights_only=True, mmap=False), file.blocks


def _storage_records(path: Path) -> dict[int, int]:
    """Returns the size of each storage in the archive that is not empty, by its offset."""
    sizes = {}
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if "data.pkl" not in members:
            raise UnreadableError("a zip archive that torch.save did not write")
        if "constants.pkl" in members:
            raise UnreadableError("a TorchScript archive; save `torch.jit.load(file).state_dict()` instead")
        if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
            raise UnreadableError(f"was saved on a big-endian machine; {_SAVE_AGAIN}")
        for name, member in members.items():
            if not name.startswith("data/") or member.file_size == 0:
                continue
            if member.compress_type != zipfile.ZIP_STORED:
                raise UnreadableError(f"was compressed after torch.save wrote it; {_SAVE_AGAIN}")
            # A member's header has 30 bytes, and ends with the lengths of the two fields that follow it.
            file.seek(member.header_offset + 26)
            sizes[member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))] = member.file_size
    return sizes


def _load_zip(path: Path) -> tuple[object, list[Block]]:
    records = _storage_records(path)
    storages: list[Any] = []

    def keep(storage: Any, _device: str) -> Any:
        storages.append(storage)
        return storage

    loaded = torch.load(path, map_location=keep, weights_only=True, mmap=True)
    sizes = {storage.data_ptr(): storage.nbytes() for storage in storages if storage.nbytes() > 0}
    # All storages are parts of one mapping of the file.
    start = min(sizes, default=0) - min(records, default=0)
    if {address - start: size for address, size in sizes.items()} != records:
        raise UnreadableError("is damaged: its data does not match its list of tensors")
    return loaded, [Block(address, size, address - start) for address, size in sizes.items()]


def _load(path: Path) -> tuple[object, list[Block]]:
    with path.open("rb") as file:
        start = file.read(512)
    if start.startswith(b"PK"):
        return _load_zip(path)
    if start[257:262] == b"ustar":
        raise UnreadableError(f"is a tar archive, which weights_only=True does not read; {_SAVE_AGAIN}")
    if torch.serialization.MAGIC_NUMBER.to_bytes(10, "little") not in start:
        raise UnreadableError("a pickle that torch.save did not write, or a truncated file")
    return _load_legacy(path)


def _leaves(value: object, path: tuple[str, ...], parents: tuple[int, ...]) -> Iterator[tuple[str, object]]:
    """Names each value by its keys and indices, joined with dots."""
    if not isinstance(value, Mapping | list | tuple):
        yield ".".join(path) or "tensor", value
    elif id(value) not in parents:
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, (*path, str(key)), (*parents, id(value)))


def _describe(tensor: torch.Tensor, blocks: list[Block]) -> dict[str, object]:
    if tensor.is_meta:
        return {"problem": "is on the meta device, so it has no values"}
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        return {"problem": "is sparse, nested or quantised, which is not supported"}
    if tensor.is_conj() or tensor.is_neg():
        return {"problem": "is a lazy conjugate or negation; save its `.clone()` instead"}
    offset = 0
    if tensor.numel() > 0:
        address = tensor.data_ptr()
        index = bisect.bisect(blocks, (address, sys.maxsize)) - 1
        if index < 0 or address >= blocks[index].address + blocks[index].size:
            return {"problem": f"is not stored as plain values; {_SAVE_AGAIN}"}
        offset = blocks[index].offset + address - blocks[index].address
    dtype = str(tensor.dtype).removeprefix("torch.")
    return {"dtype": dtype, "shape": tensor.shape, "strides": tensor.stride(), "offset": offset}


def _tensors_in(path: Path) -> list[dict[str, object]]:
    loaded, blocks = _load(path)
    blocks.sort()
    leaves = list(_leaves(loaded, (), ()))
    tensors = [(name, value) for name, value in leaves if isinstance(value, torch.Tensor)]
    listed = [{"name": name, **_describe(tensor, blocks)} for name, tensor in tensors]
    # Values that are not tensors are left out, but a scale of float8 weights must not go unnoticed.
    if any(tensor.is_floating_point() and tensor.element_size() == 1 for _, tensor in tensors):
        scales = [name for name, value in leaves if isinstance(value, float) and "scale" in name.lower()]
        listed += [{"name": name, "problem": "is a Python number, not a tensor"} for name in scales]
    return listed


def _explain(error: BaseException) -> str:
    # torch wraps the cause in advice to turn the check off.
    if isinstance(error, pickle.UnpicklingError):
        error = error.__context__ or error
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    if found := re.search(r"(?:GLOBAL|Unsupported class) (\S+)", cause):
        return f"it needs {found[1]}, which torch.load refuses with weights_only=True; {_SAVE_AGAIN}"
    if "Unsupported operand" in cause:
        return f"is damaged, or has a pickle protocol that weights_only=True does not read ({cause})"
    return f"torch.load fails with weights_only=True; the file may be damaged or truncated ({cause})"


def _entry(path: Path) -> dict[str, object]:
    try:
        return {"tensors": _tensors_in(path)}
    except UnreadableError as error:
        return {"error": str(error)}
    except Exception as error:
        return {"error": _explain(error)}


def serve(connection: socket.socket) -> None:
    connection.settimeout(_IDLE_SECONDS)
    request = b""
    while part := connection.recv(4096):
        request += part
        if request.endswith(b"\0"):
            reply = json.dumps(_entry(Path(os.fsdecode(request[:-1]))), ensure_ascii=False)
            connection.sendall(reply.encode(errors="replace") + b"\n")
            request = b""


if __name__ == "__main__":
    with contextlib.suppress(TimeoutError):
        serve(socket.socket(fileno=int(sys.argv[1])))
