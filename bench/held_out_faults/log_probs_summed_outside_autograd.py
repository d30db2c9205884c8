"""A policy-gradient loss on logits whose vocabulary is split over the ranks.

The bug sums the log-probabilities with a collective that autograd does not see, so a rank that does not own
the target gets no gradient for its part of the softmax.
"""

from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

TP = SimpleNamespace(group=None, size=1, rank=0, bug=False)


def all_reduce(x: Tensor, op: Any = dist.ReduceOp.SUM) -> Tensor:
    total = x.detach().clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total, op, group=TP.group)
    return total


def sum_over_ranks(x: Tensor) -> Tensor:
    return all_reduce(x) + (x - x.detach())


def token_log_probs(logits: Tensor, labels: Tensor) -> Tensor:
    columns = logits.shape[-1]
    shifted = logits - all_reduce(logits.amax(-1, keepdim=True), dist.ReduceOp.MAX)
    normaliser = sum_over_ranks(shifted.exp().sum(-1)).log()
    local = labels - TP.rank * columns
    owned = (local >= 0) & (local < columns)
    picked = shifted.gather(-1, local.clamp(0, columns - 1).unsqueeze(-1)).squeeze(-1)
    if TP.bug:
        log_probs: Tensor = (picked - normaliser) * owned
        dist.all_reduce(log_probs.data, group=TP.group)
        return log_probs
    return sum_over_ranks(picked * owned) - normaliser


class CopyToRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return all_reduce(grad)


class Policy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(48, 32)
        self.mlp = nn.Sequential(nn.Linear(32, 64), nn.SiLU(), nn.Linear(64, 32))
        self.norm = nn.RMSNorm(32)
        self.head = nn.Linear(32, 48, bias=False)

    def forward(self, ids: Tensor, labels: Tensor) -> Tensor:
        x = self.embed(ids)
        hidden = CopyToRanks.apply(self.norm(x + self.mlp(x)))  # type: ignore[no-untyped-call]
        return token_log_probs(self.head(hidden), labels)


def step(model: Policy, inputs: dict[str, Tensor]) -> Tensor:
    log_probs = model(inputs["ids"], inputs["labels"])
    loss: Tensor = -(log_probs * inputs["advantages"]).mean()
    loss.backward()
    return loss


def parallelize(model: Policy, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    TP.group = mesh["tp"].get_group()
    TP.size = mesh["tp"].size()
    TP.rank = mesh["tp"].get_local_rank()
    TP.bug = options.get("bug", False)
    model.head.weight.data = model.head.weight.data.chunk(TP.size)[TP.rank].clone()
