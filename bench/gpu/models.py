"""A transformer that needs only torch, whose attention kernel a layout's options choose."""

import contextlib
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

_KERNELS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


class Block(nn.Module):
    def __init__(self, width: int, head_dim: int) -> None:
        super().__init__()
        self.head_dim = head_dim
        self.kernel: str | None = None
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm1(x)
        q, k, v = (
            each(normed).unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
            for each in (self.q, self.k, self.v)
        )
        # Only one of the kernels takes float32, in which a half-precision variant is also run.
        is_forced = q.dtype.itemsize == 2 or (self.kernel == "efficient" and q.dtype == torch.float32)
        with sdpa_kernel(_KERNELS[self.kernel]) if self.kernel and is_forced else contextlib.nullcontext():
            attended = functional.scaled_dot_product_attention(q, k, v)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        result: Tensor = x + self.down(functional.gelu(self.up(self.norm2(x))))
        return result


class Transformer(nn.Module):
    def __init__(self, width: int, depth: int, head_dim: int = 128, wasted_bytes: int = 0) -> None:
        super().__init__()
        self.wasted_bytes = wasted_bytes
        self.blocks = nn.Sequential(*(Block(width, head_dim) for _ in range(depth)))

    def forward(self, x: Tensor) -> Tensor:
        if self.wasted_bytes:
            x.new_empty(self.wasted_bytes, dtype=torch.uint8)
        result: Tensor = self.blocks(x)
        return result


def parallelize(model: Transformer, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    for block in model.blocks:
        assert isinstance(block, Block)
        block.kernel = options.get("attention")
        if mesh.size() > 1:
            plan = {name: ColwiseParallel() for name in ("q", "k", "v", "up")}
            parallelize_module(
                block, mesh["tp"], {**plan, "out": RowwiseParallel(), "down": RowwiseParallel()}
            )
