"""Tensor-parallel attention that normalises queries and keys head by head.

The bug takes one norm over all the heads of a rank, so the result also depends on the number of ranks.
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

HEAD_DIM = 8


def rms_norm(x: Tensor) -> Tensor:
    variance = x.pow(2).mean(-1, keepdim=True)
    return x * torch.rsqrt(variance + 1e-6)


def split_heads(x: Tensor) -> Tensor:
    return x.view(*x.shape[:2], -1, HEAD_DIM).transpose(1, 2)


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(32)
        self.q_proj = nn.Linear(32, 32, bias=False)
        self.k_proj = nn.Linear(32, 32, bias=False)
        self.v_proj = nn.Linear(32, 32, bias=False)
        self.o_proj = nn.Linear(32, 32, bias=False)
        self.group: dist.ProcessGroup | None = None
        self.bug = False

    def qk_norm(self, x: Tensor) -> Tensor:
        width = x.shape[-1] if self.bug else HEAD_DIM
        rows = x.reshape(-1, width)
        return rms_norm(rows).reshape(x.shape)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(x)
        q = self.qk_norm(self.q_proj(x))
        k = self.qk_norm(self.k_proj(x))
        v = self.v_proj(x)
        out = F.scaled_dot_product_attention(split_heads(q), split_heads(k), split_heads(v), is_causal=True)
        result: Tensor = self.o_proj(out.transpose(1, 2).flatten(2))
        if self.group is not None:
            dist.all_reduce(result, group=self.group)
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


def shard(linear: nn.Linear, dim: int, group: dist.ProcessGroup) -> None:
    part = linear.weight.chunk(group.size(), dim)[group.rank()]
    linear.weight = nn.Parameter(part.clone())


def parallelize(model: Net, mesh: DeviceMesh, options: dict[str, bool]) -> None:
    group = mesh["tp"].get_group()
    for module in model.modules():
        if isinstance(module, Attention):
            for linear in (module.q_proj, module.k_proj, module.v_proj):
                shard(linear, 0, group)
            shard(module.o_proj, 1, group)
            module.group = group
            module.bug = options.get("bug", False)
