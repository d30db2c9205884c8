"""Sends and receives tensors, and finds the tensors in a module's result."""

import ctypes
import dataclasses
import functools
import math
import mmap
import os
from collections.abc import Iterator, Mapping
from typing import Protocol

import torch

from .buffers import HEADER_BYTES
from .channel import Channel, Json, Message

_WIRE_DTYPES = {"bool", "uint8", "int8", "int16", "int32", "int64"}
_WIRE_DTYPES |= {"float16", "bfloat16", "float32", "float64", "complex64", "complex128"}
_PLAIN_TYPES = {int, float, bool, str, slice, type(None), torch.dtype}
# Up to this size, copying is cheaper than shared memory. pyworker/channel.cpp has the same limit.
_MAX_ENCLOSED_BYTES = 65536
# Backpressure: the rank confirms each such window, and the model goes on until it has filled the next.
_WINDOW_BYTES = 8 << 20
_WINDOW_TENSORS = 8


@functools.cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def dtype_named(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    """Yields the tensors in order, looking inside tuples, lists, mappings and dataclasses."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            # This runs for each operator of an oracle.
            if isinstance(item, torch.Tensor):
                yield item
            elif type(item) not in _PLAIN_TYPES:
                yield from tensors_in(item)
    elif isinstance(value, Mapping):
        yield from tensors_in(list(value.values()))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from tensors_in([getattr(value, field.name, None) for field in dataclasses.fields(value)])


def is_plain_cpu(tensor: torch.Tensor) -> bool:
    is_plain_type = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return is_plain_type and tensor.is_cpu and tensor.layout == torch.strided and not tensor.is_nested


def weighted_sum(tensor: torch.Tensor) -> float:
    """Weighted by position, so that a permutation changes it."""
    values = tensor.detach().double().nan_to_num(1, 2, 3).flatten()
    # Not a cumulative sum, which older releases refuse on a GPU as not deterministic.
    return float((values * torch.arange(len(values), 0, -1, device=values.device)).sum())


def received_tensor(message: Message) -> torch.Tensor:
    """Returns a view of the message's shared memory, or a copy of its enclosed bytes."""
    dtype, shape = dtype_named(message.body["dtype"]), message.body["shape"]
    if message.enclosed:
        # Copied, because a kernel may round differently on memory without torch's alignment.
        return torch.frombuffer(message.enclosed, dtype=dtype).view(shape).clone()
    if message.descriptor is None:
        return torch.empty(shape, dtype=dtype, device="cpu")
    try:
        return _mapped(message.descriptor, dtype, shape)
    finally:
        os.close(message.descriptor)


class TensorSink(Protocol):
    def send(self, body: Json, tensor: torch.Tensor) -> None: ...


class TapReceiver(TensorSink, Protocol):
    """A rank, or a recording."""

    def exchange(self, body: Json, tensor: torch.Tensor) -> torch.Tensor | None: ...

    def ask(self, body: Json) -> Json: ...

    def fetch(self, body: Json) -> tuple[Json, torch.Tensor | None]:
        """Asks for a tensor, which follows the reply unless that is empty."""
        return self.ask(body), None


class TensorSender:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._unconfirmed: list[int] = []

    def send(self, body: Json, tensor: torch.Tensor) -> None:
        size = tensor.numel() * wire_dtype(tensor.dtype).itemsize
        # For enclosed bytes, the socket's buffer provides the backpressure.
        if size > _MAX_ENCLOSED_BYTES:
            self._unconfirmed.append(size)
        wait = len(self._unconfirmed) >= _WINDOW_TENSORS or sum(self._unconfirmed) > _WINDOW_BYTES
        self._post({**body, "confirm": True} if wait else body, tensor)
        if wait:
            self._unconfirmed.clear()

    def exchange(self, body: Json, tensor: torch.Tensor) -> torch.Tensor | None:
        """Sends a tensor and waits for the reply. Returns the rank's substitute, if it sent one."""
        self._post(body, tensor)
        answer = self._channel.receive()
        return received_tensor(answer) if answer.body else None

    def ask(self, body: Json) -> Json:
        return self._channel.ask(body).body

    def fetch(self, body: Json) -> tuple[Json, torch.Tensor | None]:
        reply = self.ask(body)
        return reply, received_tensor(self._channel.receive()) if reply else None

    def _post(self, body: Json, tensor: torch.Tensor) -> None:
        dtype = wire_dtype(tensor.dtype)
        body = {**body, "dtype": dtype_name(dtype), "shape": list(tensor.shape)}
        size = math.prod(body["shape"]) * dtype.itemsize
        if size == 0:
            self._channel.send(body)
            return
        if size <= _MAX_ENCLOSED_BYTES:
            enclosed = bytearray(size)
            torch.frombuffer(enclosed, dtype=dtype).view(body["shape"]).copy_(tensor.detach())
            self._channel.send({**body, "enclosed": size}, enclosed=enclosed)
            return
        buffer = self._channel.buffers.take(size)
        values = torch.frombuffer(buffer.memory, dtype=dtype, count=tensor.numel(), offset=HEADER_BYTES)
        _copy(tensor.detach(), values.view(body["shape"]))
        descriptor, buffer.descriptor = buffer.descriptor, None
        try:
            self._channel.send({**body, "buffer": buffer.number, "replaces": buffer.replaces}, descriptor)
        finally:
            if descriptor is not None:
                os.close(descriptor)


@functools.cache
def wire_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype_name(dtype) in _WIRE_DTYPES:
        return dtype
    if dtype.is_complex:
        return torch.complex64
    return torch.float32 if dtype.is_floating_point else torch.int64


def _copy(source: torch.Tensor, target: torch.Tensor) -> None:
    """On one thread, memmove is faster than torch's copy."""
    has_same_bytes = is_plain_cpu(source) and source.dtype == target.dtype
    has_same_bytes = has_same_bytes and source.is_contiguous() and not (source.is_conj() or source.is_neg())
    if has_same_bytes and source.data_ptr() and torch.get_num_threads() == 1:
        ctypes.memmove(target.data_ptr(), source.data_ptr(), target.nbytes)
    else:
        target.copy_(source)


def _mapped(descriptor: int, dtype: torch.dtype, shape: list[int]) -> torch.Tensor:
    memory = mmap.mmap(descriptor, math.prod(shape) * dtype.itemsize)
    return torch.frombuffer(memory, dtype=dtype).view(shape)
