"""Runs a model in a wider dtype even if the model hard-codes a dtype in places."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from .tensors import tensors_in
from .weights import Precision

# These functions do not promote mixed dtypes. Most raise; attention on the CPU silently misreads its mask.
_NO_TYPE_PROMOTION = {
    *("scaled_dot_product_attention", "linear", "bilinear", "einsum", "matmul", "__matmul__"),
    *("mm", "bmm", "addmm", "baddbmm", "layer_norm", "group_norm", "batch_norm", "rms_norm", "grid_sample"),
    *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)),
}
_WIDER = {
    **dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64),
    torch.complex64: torch.complex128,
}


class WidenMixedOperands(TorchFunctionMode):
    def __init__(self, precision: Precision) -> None:
        super().__init__()
        self._precision = precision

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        operands = (args, kwargs or {})
        if getattr(func, "__name__", "") in _NO_TYPE_PROMOTION:
            dtypes = {tensor.dtype for tensor in tensors_in(operands) if tensor.is_floating_point()}
            if len(dtypes) > 1:
                operands = tree_map_only(torch.Tensor, self._precision.widen, operands)
        return func(*operands[0], **operands[1])


class AllFloat64(TorchFunctionMode):
    """Makes a model's own casts and constants float64. The oracle keeps them, as the variants share them."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("float", "half", "bfloat16"):
            return args[0].double()
        # For these, a dtype says how to read bytes.
        if name in ("view", "frombuffer"):
            return func(*args, **(kwargs or {}))
        args = tuple(map(_widened, args))
        return func(*args, **{key: _widened(value) for key, value in (kwargs or {}).items()})


def _widened(value: object) -> object:
    return _WIDER.get(value, value) if isinstance(value, torch.dtype) else value
