"""Context parallelism in which each rank attends to its share of the keys, and the results are merged.

The kernel returns natural log-sum-exps, and the bug weights the ranks as if they were in base 2.
"""

import math

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh


def attention_with_lse(q: Tensor, k: Tensor, v: Tensor, visible: Tensor) -> tuple[Tensor, Tensor]:
    scores = q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1])
    scores = scores.masked_fill(~visible, -1e30)
    lse = scores.logsumexp(-1, keepdim=True)
    return scores.softmax(-1) @ v, lse


def merge_ranks(out: Tensor, lse: Tensor, group: dist.ProcessGroup, base_two: bool) -> Tensor:
    parts = [torch.empty_like(lse) for _ in range(group.size())]
    dist.all_gather(parts, lse, group=group)
    lses = torch.stack(parts)
    shifted = lses - lses.amax(0)
    weights = torch.exp2(shifted) if base_two else torch.exp(shifted)
    total = weights.sum(0)
    merged = out * (weights[group.rank()] / total)
    dist.all_reduce(merged, group=group)
    return merged


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(32)
        self.qkv_proj = nn.Linear(32, 96)
        self.o_proj = nn.Linear(32, 32)
        self.group: dist.ProcessGroup | None = None
        self.bug = False

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv_proj(self.norm(x))
        q, k, v = qkv.unflatten(-1, (3, 4, 8)).permute(2, 0, 3, 1, 4)
        if self.group is None:
            out = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            positions = torch.arange(x.shape[1], device=x.device)
            owned = positions[self.group.rank() :: self.group.size()]
            visible = owned <= positions[:, None]
            out, lse = attention_with_lse(q, k[:, :, owned], v[:, :, owned], visible)
            out = merge_ranks(out, lse, self.group, base_two=self.bug)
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


def parallelize(model: Net, mesh: DeviceMesh, options: dict[str, bool]) -> None:
    for module in model.modules():
        if isinstance(module, Attention):
            module.group = mesh["dcp"].get_group()
            module.bug = options.get("bug", False)
