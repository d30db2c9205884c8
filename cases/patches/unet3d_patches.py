"""A patch for a model that runs under autocast."""

import types

import torch
from torch.nn import functional

Norm = torch.nn.GroupNorm | torch.nn.LayerNorm


def norms_bypass_autocast(model: torch.nn.Module) -> None:
    """GroupNorm and LayerNorm take and give autocast's half type. Their statistics stay in float32.

    CUDA's autocast casts their input up to float32, and the next layer casts the result down again. The
    CPU's leaves them the type of their input, with float32 weights.
    """
    for module in model.modules():
        if isinstance(module, Norm):
            module.forward = types.MethodType(_Bypass(), module)  # type: ignore[method-assign]


class _Bypass:
    def __init__(self) -> None:
        self._weights: dict[torch.dtype, list[torch.Tensor | None]] = {}

    def __call__(self, norm: Norm, x: torch.Tensor) -> torch.Tensor:
        device = x.device.type
        # Without autocast, as in the float32 twin, it computes in the type that it is given.
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
        if dtype not in self._weights:
            self._weights[dtype] = [
                None if each is None else each.to(dtype) for each in (norm.weight, norm.bias)
            ]
        weight, bias = self._weights[dtype]
        if x.dtype != dtype:
            x = x.to(dtype)
        with torch.autocast(device, enabled=False):
            if isinstance(norm, torch.nn.GroupNorm):
                return functional.group_norm(x, norm.num_groups, weight, bias, norm.eps)
            return functional.layer_norm(x, norm.normalized_shape, weight, bias, norm.eps)
