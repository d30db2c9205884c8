"""Tensors to and from shared memory, and the tensors inside a module's result."""

import dataclasses
import functools
import math
import mmap
import os
from collections.abc import Iterator, Mapping

import torch

from .channel import Channel, Json, Message
from .linux import anonymous_file

_CARRIED = {"bool", "uint8", "int8", "int16", "int32", "int64"}
_CARRIED |= {"float16", "bfloat16", "float32", "float64", "complex64", "complex128"}
# Up to here, setting up shared memory costs more than copying. bridge/channel.cpp has the same limit.
_LARGEST_ENCLOSED = 65536
# Shared memory that the rank has not yet taken is limited to this much.
_WINDOW_BYTES = 16 << 20
_WINDOW_TENSORS = 16


@functools.cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def dtype_named(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    """By position, through tuples, lists, mappings and dataclasses."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping):
        yield from tensors_in(list(value.values()))
    elif isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from tensors_in([getattr(value, field.name, None) for field in dataclasses.fields(value)])


def received_tensor(message: Message) -> torch.Tensor:
    """A view of the message's shared memory, or a copy of what it encloses."""
    dtype, shape = dtype_named(message.body["dtype"]), message.body["shape"]
    if message.enclosed:
        # Copied, because a kernel may round differently on memory that is not aligned as torch's is.
        return torch.frombuffer(message.enclosed, dtype=dtype).view(shape).clone()
    if message.descriptor is None:
        return torch.empty(shape, dtype=dtype, device="cpu")
    try:
        return _mapped(message.descriptor, dtype, shape)
    finally:
        os.close(message.descriptor)


class TensorSender:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._untaken: list[int] = []

    def send(self, body: Json, tensor: torch.Tensor) -> None:
        size = tensor.numel() * _carried_as(tensor.dtype).itemsize
        # What is enclosed is held back by the socket itself.
        if size > _LARGEST_ENCLOSED:
            self._untaken.append(size)
        wait = len(self._untaken) >= _WINDOW_TENSORS or sum(self._untaken) > _WINDOW_BYTES
        self._post({**body, "confirm": True} if wait else body, tensor)
        if wait:
            self._channel.receive()
            self._untaken.clear()

    def trade(self, body: Json, tensor: torch.Tensor) -> torch.Tensor | None:
        """For a rank that answers each tensor, perhaps with another."""
        self._post(body, tensor)
        answer = self._channel.receive()
        return received_tensor(answer) if answer.body else None

    def _post(self, body: Json, tensor: torch.Tensor) -> None:
        dtype = _carried_as(tensor.dtype)
        body = {**body, "dtype": dtype_name(dtype), "shape": list(tensor.shape)}
        size = math.prod(body["shape"]) * dtype.itemsize
        if size == 0:
            self._channel.send(body)
            return
        if size <= _LARGEST_ENCLOSED:
            enclosed = bytearray(size)
            torch.frombuffer(enclosed, dtype=dtype).view(body["shape"]).copy_(tensor.detach())
            self._channel.send({**body, "enclosed": size}, enclosed=enclosed)
            return
        memory = anonymous_file("lockstep-tensor")
        try:
            os.ftruncate(memory, size)
            _mapped(memory, dtype, body["shape"]).copy_(tensor.detach())
            self._channel.send(body, memory)
        finally:
            os.close(memory)


@functools.cache
def _carried_as(dtype: torch.dtype) -> torch.dtype:
    if dtype_name(dtype) in _CARRIED:
        return dtype
    if dtype.is_complex:
        return torch.complex64
    return torch.float32 if dtype.is_floating_point else torch.int64


def _mapped(descriptor: int, dtype: torch.dtype, shape: list[int]) -> torch.Tensor:
    memory = mmap.mmap(descriptor, math.prod(shape) * dtype.itemsize)
    return torch.frombuffer(memory, dtype=dtype).view(shape)
