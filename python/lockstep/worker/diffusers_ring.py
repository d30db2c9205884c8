"""Supplies the attention operators that diffusers' ring needs and a back end lacks.

They compute one step of the ring, for one block of keys. The ring itself, forward and backward, stays the
library's code.
"""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

_QUERY_CHUNK = 1024
_FLASH = "_scaled_dot_product_flash_attention"
# Kernels are removed when their library is collected.
_libraries: list[torch.library.Library] = []


def supply_ring_operators(stand_ins: list[str], device_type: str) -> None:
    """A substitute is added to `stand_ins` when it is first used."""

    def note(text: str) -> None:
        if text not in stand_ins:
            stand_ins.append(text)

    dispatch: Any = importlib.import_module("diffusers.models.attention_dispatch")
    # A pipeline may have two denoisers.
    if dispatch._native_attention_forward_op.__module__ == __name__:
        return
    _patch_native_forward(dispatch, note)
    _patch_native_backward(dispatch, note)
    if device_type == "cpu":
        _add_flash_kernels(note)


def _patch_native_forward(dispatch: Any, note: Callable[[str], None]) -> None:
    """Makes the native backend return the log-sum-exp, which ring attention needs to merge its steps."""
    native = dispatch._native_attention_forward_op
    signature = inspect.signature(native)
    # From 0.37 on, some rings expect torch 2.9's trailing axis; all of them accept it.
    release = tuple(int(part) for part in sys.modules["diffusers"].__version__.split(".")[:2])
    trailing_axis = release >= (0, 37) and torch.__version__ >= "2.9"

    def attend(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        given = call.arguments
        if not given["return_lse"]:
            return native(*args, **kwargs)
        note(f"{dispatch.__name__}.{native.__name__}: also returns the log-sum-exp")
        given["return_lse"] = False
        out = native(*call.args, **call.kwargs)
        query, key = (_by_head(given[name]) for name in ("query", "key"))
        totals = [
            scores.logsumexp(-1) for _, scores in _scores(query, key, given["attn_mask"], given["scale"])
        ]
        total = torch.cat(totals, dim=2).transpose(1, 2).unsqueeze(-1)
        # A step whose keys are all masked must get no weight, and must not bring in a NaN.
        out = out.masked_fill(total.isneginf(), 0)
        total = total.clamp_min(torch.finfo(torch.float32).min / 4)
        return out, total if trailing_axis else total.squeeze(-1)

    dispatch._native_attention_forward_op = attend


def _patch_native_backward(dispatch: Any, note: Callable[[str], None]) -> None:
    """The native backward ignores the block of keys, the result and the log-sum-exp that a ring passes it."""
    native = dispatch._native_attention_backward_op

    def backward(context: Any, gradient: torch.Tensor, *args: Any, **step: Any) -> Any:
        if step.get("lse") is None:
            return native(context, gradient, *args, **step)
        note(f"{dispatch.__name__}.{native.__name__}: takes the keys and the log-sum-exp of a ring's step")
        query, key, value, out, d_out = map(
            _by_head, (*(step[name] for name in ("query", "key", "value", "out")), gradient)
        )
        total = step["lse"].transpose(1, 2).unsqueeze(-1)
        scale = _scale_of(query, context.scale)
        d_query, d_key, d_value = map(torch.zeros_like, (query, key, value))
        for rows, scores in _scores(query, key, context.attn_mask, scale):
            weights = (scores - total[:, :, rows]).exp()
            d_value += weights.mT @ d_out[:, :, rows]
            mean = (d_out[:, :, rows] * out[:, :, rows]).sum(-1, keepdim=True)
            d_scores = weights * (d_out[:, :, rows] @ value.mT - mean) * scale
            d_query[:, :, rows] = d_scores @ key
            d_key += d_scores.mT @ query[:, :, rows]
        return tuple(each.transpose(1, 2).to(gradient.dtype) for each in (d_query, d_key, d_value))

    dispatch._native_attention_backward_op = backward


def _add_flash_kernels(note: Callable[[str], None]) -> None:
    """The `_native_flash` back end calls two CUDA operators. torch has their CPU forms under other names."""

    def forward(
        query: Any,
        key: Any,
        value: Any,
        dropout_p: float = 0,
        is_causal: bool = False,
        *_: Any,
        **options: Any,
    ) -> Any:
        note(f"aten::{_FLASH}, and its backward: torch's kernels for the CPU")
        kernel = getattr(torch.ops.aten, f"{_FLASH}_for_cpu")
        out, total = kernel(query, key, value, dropout_p, is_causal, scale=options.get("scale"))
        return out, total, None, None, query.shape[2], key.shape[2], *(query.new_empty(0) for _ in range(3))

    def backward(*arguments: Any, **options: Any) -> Any:
        tensors, (dropout_p, is_causal) = arguments[:6], arguments[10:12]
        return getattr(torch.ops.aten, f"{_FLASH}_for_cpu_backward")(
            *tensors, dropout_p, is_causal, **options
        )

    library = torch.library.Library("aten", "IMPL")
    library.impl(_FLASH, forward, "CPU")
    library.impl(f"{_FLASH}_backward", backward, "CPU")
    _libraries.append(library)


def _by_head(tensor: torch.Tensor) -> torch.Tensor:
    """Takes [batch, tokens, heads, width], and returns [batch, heads, tokens, width] in at least float32."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32)).transpose(1, 2)


def _scale_of(query: torch.Tensor, scale: float | None) -> float:
    return float(query.shape[-1] ** -0.5) if scale is None else scale


def _scores(
    query: torch.Tensor, key: torch.Tensor, mask: torch.Tensor | None, scale: float | None
) -> Iterator[tuple[slice, torch.Tensor]]:
    """Yields the scores of a few queries at a time."""
    for first in range(0, query.shape[2], _QUERY_CHUNK):
        rows = slice(first, first + _QUERY_CHUNK)
        scores = query[:, :, rows] @ key.mT * _scale_of(query, scale)
        if mask is not None:
            own = mask.expand(*query.shape[:3], key.shape[2])[:, :, rows]
            scores = scores.masked_fill(~own, -torch.inf) if own.dtype == torch.bool else scores + own
        yield rows, scores
