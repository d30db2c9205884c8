"""Log-probabilities and entropy of a policy whose vocabulary is split over the ranks.

The bug takes the entropy after the log-probabilities, whose kernel works in the memory of the logits.
"""

from types import SimpleNamespace
from typing import Any

import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

TP = SimpleNamespace(group=None, size=1, rank=0, bug=False)


def all_reduce(x: Tensor, op: Any = dist.ReduceOp.SUM) -> Tensor:
    dist.all_reduce(x, op, group=TP.group)
    return x


def parallel_log_probs(logits: Tensor, labels: Tensor) -> Tensor:
    columns = logits.shape[-1]
    logits.sub_(all_reduce(logits.amax(-1, keepdim=True), dist.ReduceOp.MAX))
    local = labels - TP.rank * columns
    owned = (local >= 0) & (local < columns)
    picked = logits.gather(-1, local.clamp(0, columns - 1).unsqueeze(-1)).squeeze(-1)
    picked = all_reduce(picked * owned)
    logits.exp_()
    return picked - all_reduce(logits.sum(-1)).log()


def parallel_entropy(logits: Tensor) -> Tensor:
    shifted = logits - all_reduce(logits.amax(-1, keepdim=True), dist.ReduceOp.MAX)
    weights = shifted.exp()
    total = all_reduce(weights.sum(-1))
    return total.log() - all_reduce((weights * shifted).sum(-1)) / total


class Policy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(48, 32)
        self.mlp = nn.Sequential(nn.Linear(32, 64), nn.SiLU(), nn.Linear(64, 32))
        self.norm = nn.RMSNorm(32)
        self.head = nn.Linear(32, 48, bias=False)

    def forward(self, ids: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        x = self.embed(ids)
        logits = self.head(self.norm(x + self.mlp(x))) / 0.8
        if TP.bug:
            log_probs = parallel_log_probs(logits, labels)
            entropy = parallel_entropy(logits)
        else:
            entropy = parallel_entropy(logits)
            log_probs = parallel_log_probs(logits, labels)
        return log_probs, entropy


def parallelize(model: Policy, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    TP.group = mesh["tp"].get_group()
    TP.size = mesh["tp"].size()
    TP.rank = mesh["tp"].get_local_rank()
    TP.bug = options.get("bug", False)
    model.head.weight.data = model.head.weight.data.chunk(TP.size)[TP.rank].clone()
