"""Reads a combination's metrics and tensors with `lockstep trace`, so that no HDF5 library is needed."""

import dataclasses
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from .program import flags, query

if TYPE_CHECKING:
    import torch
    from _typeshed import DataclassInstance

_Record = TypeVar("_Record", bound="DataclassInstance")


@dataclass(frozen=True)
class Summary:
    """One side of a tap. The statistics are those of its finite values."""

    shape: tuple[int, ...]
    mean_abs: float | None
    sum: float | None
    min: float | None
    max: float | None
    not_finite: int


@dataclass(frozen=True)
class TapMetrics:
    """How one sample of a tap compares with the reference's. A metric that does not apply is None."""

    tap: str
    sample: int
    state: Literal["pass", "diverged", "unaligned", "missing", "inconclusive", "ignored"]
    note: str | None
    inferred: str | None
    reference: Summary | None
    variant: Summary | None
    elements: int | None
    max_difference: float | None
    mean_difference: float | None
    median_difference: float | None
    median_is_approximate: bool
    mismatched: int | None
    worst_index: tuple[int, ...] | None
    new_not_finite: int | None
    relative_error: float | None
    reference_error: float | None
    noise_ratio: float | None
    noise: Literal["oracle", "jitter"] | None
    flipped: int | None

    def __bool__(self) -> bool:
        return self.state == "pass"


def from_json(kind: type[_Record], entry: Mapping[str, Any], **converted: object) -> _Record:
    """Takes the fields of `kind` from `converted` or else from `entry`, where a list becomes a tuple."""
    values = {key: tuple(each) if isinstance(each, list) else each for key, each in entry.items()} | converted
    return kind(**{each.name: values[each.name] for each in dataclasses.fields(kind) if each.name in values})


def read_metrics(folder: Path, combination: str, **options: object) -> dict[str, TapMetrics]:
    metrics = {}
    for row in json.loads(query("trace", "--json", *flags(options), "--", folder, combination))["taps"]:
        sides = {side: row[side] and from_json(Summary, row[side]) for side in ("reference", "variant")}
        metrics[row["tap"]] = from_json(TapMetrics, row | dict.fromkeys(row["infinite"], math.inf), **sides)
    return metrics


def read_tensor(folder: Path, combination: str, tap: str, **options: object) -> "torch.Tensor":
    import torch

    exported = query("trace", "--export", tap, *flags(options), "--", folder, combination)
    end = exported.index(b"\n")
    header, values = json.loads(exported[:end]), bytearray(memoryview(exported)[end + 1 :])
    dtype = getattr(torch, header["dtype"])
    # frombuffer rejects an empty buffer.
    flat = torch.frombuffer(values, dtype=dtype) if values else torch.empty(0, dtype=dtype, device="cpu")
    return flat.reshape(header["shape"])
