"""An output projection on FP8 activations, whose matmul takes scales that are powers of two.

The bug quantises with the exact scale and rounds it up afterwards, so the matmul uses another scale.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FP8_MAX = 448.0
GROUP = 16


def ceil_to_power_of_two(scale: Tensor) -> Tensor:
    return torch.exp2(torch.ceil(torch.log2(scale)))


def quantise(x: Tensor, round_scale: bool) -> tuple[Tensor, Tensor]:
    groups = x.unflatten(-1, (-1, GROUP))
    scale = groups.abs().amax(-1, keepdim=True).clamp(min=1e-10) / FP8_MAX
    if round_scale:
        scale = ceil_to_power_of_two(scale)
    scaled = groups / scale
    return scaled.clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn), scale


def fp8_matmul(values: Tensor, scale: Tensor, weight: Tensor) -> Tensor:
    x = values.to(weight.dtype) * scale
    return F.linear(x.flatten(-2), weight)


class OutputProjection(nn.Linear):
    fp8 = False
    bug = False

    def forward(self, x: Tensor) -> Tensor:
        if not self.fp8:
            return F.linear(x, self.weight)
        values, scale = quantise(x, round_scale=not self.bug)
        if self.bug:
            scale = ceil_to_power_of_two(scale)
        return fp8_matmul(values, scale, self.weight)


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(32)
        self.qkv_proj = nn.Linear(32, 96)
        self.o_proj = OutputProjection(32, 32, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv_proj(self.norm(x))
        q, k, v = qkv.unflatten(-1, (3, 4, 8)).permute(2, 0, 3, 1, 4)
        out = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        result: Tensor = self.o_proj(out.transpose(1, 2).flatten(2))
        return result


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(50, 32)
        self.layers = nn.ModuleList(Attention() for _ in range(2))
        self.head = nn.Linear(32, 50)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.embed(ids)
        for layer in self.layers:
            x = x + layer(x)
        logits: Tensor = self.head(x)
        return logits


def use_fp8(model: Net, bug: bool) -> None:
    for module in model.modules():
        if isinstance(module, OutputProjection):
            module.fp8 = True
            module.bug = bug
