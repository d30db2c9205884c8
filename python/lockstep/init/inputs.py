"""Writes a case's `inputs` from the arguments of a real call."""

import json
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ..worker.channel import Json
from ..worker.inputs import named_tensors
from ..worker.tensors import dtype_name
from .text import NeedsCommand, comment, entries, literal
from .trials import Batch, Trials, samples_of

_MOST_SAMPLES = 4
_MOST_WRITTEN_VALUES = 64
_STORED_AS = {"bool": "BOOL", "uint8": "U8", "int8": "I8", "int16": "I16", "int32": "I32", "int64": "I64"}
_STORED_AS |= {"float16": "F16", "bfloat16": "BF16", "float32": "F32", "float64": "F64", "complex64": "C64"}


def describe_inputs(trials: Trials, batch: Batch, written_to: Path, read_from: str) -> list[str]:
    """Large tensors go to the file `written_to`, which the case will find at `read_from`."""
    samples = samples_of(trials, batch)
    count = min(max(batch.size, 2), _MOST_SAMPLES)
    stored: dict[str, torch.Tensor] = {}

    def entry(name: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return tensor_entry(name, samples.get(name, value).cpu(), batch.axes.get(name))
        if name in samples:
            return {"per_sample": samples[name][:count]}
        if next(named_tensors(value), None) is not None:
            return {"list": [entry(f"{name}[{index}]", each) for index, each in enumerate(value)]}
        return {"value": value} if isinstance(value, dict) else value

    def tensor_entry(name: str, tensor: torch.Tensor, axis: int | None) -> Json:
        if dtype_name(tensor.dtype) not in _STORED_AS or tensor.numel() == 0:
            raise NeedsCommand(
                f"a case cannot hold the input '{name}', a {tensor.dtype} of {list(tensor.shape)}"
            )
        described: Json = {
            "shape": ["batch" if index == axis else size for index, size in enumerate(tensor.shape)]
        }
        if not trials.follows_matrix(tensor):
            described["dtype"] = dtype_name(tensor.dtype)
        rows = [tensor] if axis is None else list(tensor.unbind(axis)[:count])
        if generated := _generator(trials.tensors[name].cpu(), rows):
            return described | generated
        stored[name] = tensor if axis is None else torch.stack(rows, axis)
        return described | {"file": literal(read_from), "key": name}

    described = {name: entry(name, value) for name, value in _dotted(trials.inputs())}
    if stored:
        _save(stored, written_to)
    lines = comment(f"The arguments of the model's first call. {batch.note}")
    return [
        *lines,
        "inputs:",
        *entries(described),
        *([f"samples: {count}"] if batch.axes and count > 2 else []),
    ]


def _dotted(inputs: Json, outer: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in inputs.items():
        if isinstance(value, dict) and next(named_tensors(value), None) is not None:
            yield from _dotted(value, f"{outer}{key}.")
        else:
            yield outer + key, value


def _generator(real: torch.Tensor, rows: list[torch.Tensor]) -> Json | None:
    """Returns the keys that give these samples without a file, if there are such."""
    if _is_standard_normal(real):
        return {"normal": [0, 1]}
    # A mask's lowest value must follow the dtype, which it does only from a file.
    if real.is_complex() or (real.is_floating_point() and not (real.double().abs() < 6e4).all()):
        return None
    is_shared = all(torch.equal(rows[0], each) for each in rows)
    values = [each.flatten() for each in rows[: 1 if is_shared else None]]
    generators: list[Json]
    # `fill` passes through a double.
    if all((each == each[0]).all() and abs(each[0].item()) < 2**53 for each in values):
        generators = [{"fill": each[0].item()} for each in values]
    elif not real.is_floating_point() and sum(map(len, values)) <= _MOST_WRITTEN_VALUES:
        generators = [{"values": each.tolist()} for each in values]
    else:
        return None
    return generators[0] if is_shared else {"per_sample": generators}


def _is_standard_normal(tensor: torch.Tensor) -> bool:
    """Kolmogorov's test, which noise from `randn` fails less than once in a thousand times."""
    count = tensor.numel()
    if not tensor.is_floating_point() or count < 32:
        return False
    # Half precision has steps that a large sample would show.
    values = tensor.flatten()[:: math.ceil(count / 10_000)].double().sort().values
    expected = (torch.arange(len(values)) + 0.5) / len(values)
    distance = (torch.special.ndtr(values) - expected).abs().max()
    return bool(distance < 2 / math.sqrt(len(values)) and tensor.abs().max() < 7)


def _save(tensors: dict[str, torch.Tensor], file: Path) -> None:
    """Writes safetensors."""
    header, data = {}, bytearray()
    # The widest first, so that each is aligned.
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].dtype.itemsize):
        part = bytearray(tensor.numel() * tensor.dtype.itemsize)
        torch.frombuffer(part, dtype=tensor.dtype).view(tensor.shape).copy_(tensor)
        header[name] = {
            "dtype": _STORED_AS[dtype_name(tensor.dtype)],
            "shape": list(tensor.shape),
            "data_offsets": [len(data), len(data) + len(part)],
        }
        data += part
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write_bytes(struct.pack("<Q", len(text)) + text + data)
