"""Makes torch's plain attention take a few queries at a time.

That kernel holds all scores at once: 46 GiB for 16,000 tokens and 24 heads in float64, which no fused kernel
on a GPU takes. Replacing it, and not `scaled_dot_product_attention`, leaves the choice of kernel to torch.
"""

from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

_KERNEL = "_scaled_dot_product_attention_math"
# Kernels are removed when their library is collected.
_libraries: list[torch.library.Library] = []


def chunk_math_attention(max_score_bytes: int = 256 << 20) -> None:
    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    for key in ("CPU", "CUDA", "AutogradCPU", "AutogradCUDA"):
        library.impl(_KERNEL, partial(_attend, max_score_bytes), key)


def _whole(*arguments: Any, **options: Any) -> Any:
    kernel = getattr(torch.ops.aten, _KERNEL).default
    return kernel._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *arguments, **options)


def _attend(
    max_score_bytes: int,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    dropout_mask: torch.Tensor | None = None,
    **options: Any,
) -> Any:
    whole = partial(_whole, query, key, value, mask, dropout, is_causal, dropout_mask, **options)
    # A subclass is a DTensor or the compiler's. A mask with `is_causal` is an error, which torch reports.
    is_plain = type(query) is torch.Tensor and not query.is_nested
    if not is_plain or dropout or dropout_mask is not None or (is_causal and mask is not None):
        return whole()
    # torch computes half precision in float32. The keys' gradient must be summed over the chunks in that too.
    dtype = torch.promote_types(query.dtype, torch.float32)
    matrices = max(query.shape[:-2].numel(), key.shape[:-2].numel())
    step = max(1, max_score_bytes // max(1, matrices * key.shape[-2] * dtype.itemsize))
    if step >= query.shape[-2]:
        return whole()

    def attend_from(first: int, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> Any:
        own = mask
        if is_causal:
            own = queries.new_full((queries.shape[-2], keys.shape[-2]), -torch.inf).triu(first + 1)
        elif mask is not None and mask.ndim > 1 and mask.shape[-2] > 1:
            own = mask[..., first : first + step, :]
        return _whole(queries, keys, values, own, **options)[0]

    has_gradient = any(each is not None and each.requires_grad for each in (query, key, value, mask))
    # Otherwise the backward would keep the scores of every chunk.
    run = partial(checkpoint, attend_from, use_reentrant=False) if has_gradient else attend_from
    keys, values = key.to(dtype), value.to(dtype)
    parts = [run(i * step, part, keys, values) for i, part in enumerate(query.to(dtype).split(step, -2))]
    # The second result is the scores, which `scaled_dot_product_attention` drops.
    return torch.cat(parts, -2).to(query.dtype), query.new_empty(0)
