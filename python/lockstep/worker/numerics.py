"""Applies a case's `numerics` to this process, in place of what the model's imports have set."""

import os
import sys
from typing import Any

import torch

from .channel import Json


def apply_numerics(numerics: Json) -> None:
    torch.set_num_threads(numerics["threads"])
    _allow_reduced_precision(numerics["tf32"])
    _set_deterministic(numerics["deterministic"], numerics["nan_fill"])
    if numerics["math_attention"]:
        torch.backends.cuda.enable_flash_sdp(False)
        torch.backends.cuda.enable_mem_efficient_sdp(False)
        torch.backends.cuda.enable_cudnn_sdp(False)


def _allow_reduced_precision(allows: bool) -> None:
    # From torch 2.9 on, an operator without a setting of its own inherits these.
    parents: list[Any] = [torch.backends, torch.backends.cudnn]
    for parent in parents:
        if hasattr(parent, "fp32_precision"):
            parent.fp32_precision = "none"
    torch.set_float32_matmul_precision("highest")
    # The older switches set the newer ones too. After only the newer ones, reading the older ones raises.
    matmul = torch.backends.cuda.matmul
    matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allows
    matmul.allow_bf16_reduced_precision_reduction = matmul.allow_fp16_reduced_precision_reduction = allows


def _set_deterministic(is_required: bool, nan_fill: bool) -> None:
    # torch fills new tensors only in deterministic mode. If that only warns, it still allows every operator.
    is_on, warn_only = is_required or nan_fill, nan_fill and not is_required
    # The public switch sets Inductor's too, but importing that takes seconds. It reads this when imported.
    os.environ["TORCHINDUCTOR_DETERMINISTIC"] = str(int(is_on))
    if "torch._inductor.config" in sys.modules:
        torch.use_deterministic_algorithms(is_on, warn_only=warn_only)
    else:
        torch._C._set_deterministic_algorithms(is_on, warn_only=warn_only)
    torch._C._set_deterministic_fill_uninitialized_memory(nan_fill)
