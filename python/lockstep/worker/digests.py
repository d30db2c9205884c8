"""Small exact digests of tensors, which runner/check/compare/weight_digests.h compares.

A digest has the `dtype`, the `shape`, how many elements are `nonzero`, and the `sum` of their bits as
integers. For each axis, `moments` has that sum with each element weighted by its index along the axis. Sums
are modulo 2**64, so those of a tensor's parts add up exactly. A vector also has its `magnitude`, the sum of
its absolute values.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .channel import Json
from .module_paths import without_wrappers
from .tensors import dtype_name

_CHUNK_ELEMENTS = 1 << 20
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def weights_of(paths: dict[torch.nn.Module, str]) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields the parameters and persistent buffers. A tied weight comes under each of its names."""
    for module, path in paths.items():
        for leaf, tensor in (*module._parameters.items(), *module._buffers.items()):
            if tensor is not None and leaf not in module._non_persistent_buffers_set:
                yield without_wrappers(f"{path}.{leaf}".removeprefix(".")), tensor


def digest_tensors(named: Iterable[tuple[str, torch.Tensor]]) -> Json:
    """Digests this rank's part of each tensor. Those without plain values are left out."""
    with torch.no_grad():
        plain = ((name, _plain(tensor)) for name, tensor in named)
        return {name: _digest(values) for name, values in plain if values is not None}


def _plain(tensor: Any) -> torch.Tensor | None:
    if hasattr(tensor, "device_mesh") and hasattr(tensor, "to_local"):
        if any(placement.is_partial() for placement in tensor.placements):
            return None
        tensor = tensor.to_local()
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_wrapper or isinstance(tensor, torch.nn.UninitializedParameter | torch.nn.UninitializedBuffer):
        return None
    if tensor.is_meta or tensor.is_nested or tensor.is_quantized or tensor.layout != torch.strided:
        return None
    # FSDP and offloading free the storage of a tensor, and leave its shape.
    if tensor.numel() == 0 or tensor.untyped_storage().nbytes() == 0:
        return None
    values: torch.Tensor = tensor.detach().as_subclass(torch.Tensor)
    return torch.view_as_real(values.resolve_conj()) if values.is_complex() else values


def _digest(values: torch.Tensor) -> Json:
    nonzero, total, *moments = (each % 2**64 for each in _sums(values))
    digest: Json = {"dtype": dtype_name(values.dtype), "shape": list(values.shape)}
    digest |= {"nonzero": nonzero, "sum": total, "moments": moments}
    if values.ndim <= 1 and _is_wide_float(values):
        chunks = values.reshape(-1).split(_CHUNK_ELEMENTS)
        magnitude = sum(float(chunk.abs().sum(dtype=torch.float64)) for chunk in chunks)
        return {**digest, "magnitude": magnitude if math.isfinite(magnitude) else 0}
    return digest


def _sums(values: torch.Tensor) -> list[int]:
    """Returns the count of nonzero elements, the sum of their bits, and its moment along each axis."""
    if values.numel() > _CHUNK_ELEMENTS:
        axis = next(axis for axis, size in enumerate(values.shape) if size > 1)
        half = values.shape[axis] // 2
        first, second = (_sums(part) for part in values.tensor_split([half], axis))
        second[2 + axis] += half * second[1]
        return [a + b for a, b in zip(first, second, strict=True)]
    # Adding zero turns -0.0, which a product with a mask leaves, into 0.0.
    values = values + 0.0 if _is_wide_float(values) else values
    bits = values.view(_BITS[values.dtype.itemsize]).long()
    others = [[other for other in range(bits.ndim) if other != axis] for axis in range(bits.ndim)]
    by_axis = [bits.sum(axes) if axes else bits for axes in others]
    sums = [bits.count_nonzero(), (by_axis[0] if by_axis else bits).sum()]
    sums += [(each * torch.arange(len(each), device=bits.device)).sum() for each in by_axis]
    result: list[int] = torch.stack(sums).tolist()
    return result


def _is_wide_float(values: torch.Tensor) -> bool:
    """torch has no arithmetic on 8-bit floats."""
    return values.is_floating_point() and values.dtype.itemsize > 1
