"""Context parallelism in which the trainer shifts the labels before it splits the sequence.
The bug does not hand them to the loss, which shifts each shard itself and loses its last target."""

from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

CP = SimpleNamespace(group=None, size=1, rank=0, bug=False)
IGNORE = -100


class GatherSequence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        parts = [torch.empty_like(x) for _ in range(CP.size)]
        dist.all_gather(parts, x, group=CP.group)
        return torch.cat(parts, 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        total = grad.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=CP.group)
        return shard(total)


def shard(x: Tensor) -> Tensor:
    return x.chunk(CP.size, 1)[int(CP.rank)].contiguous()


def shift(labels: Tensor) -> Tensor:
    return F.pad(labels[:, 1:], (0, 1), value=IGNORE)


def causal_loss(logits: Tensor, labels: Tensor, count: Tensor, shifted: Tensor | None = None) -> Tensor:
    if shifted is None:
        shifted = shift(labels)
    total = F.cross_entropy(logits.flatten(0, 1), shifted.flatten(), ignore_index=IGNORE, reduction="sum")
    return total / count


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width, bias=False)
        self.key_value = nn.Linear(width, 2 * width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.norm(x)
        query = self.query(hidden)
        key, value = GatherSequence.apply(self.key_value(hidden)).chunk(2, -1)  # type: ignore[no-untyped-call]
        positions = torch.arange(key.shape[1], device=x.device).unsqueeze(0)
        visible = positions <= shard(positions).T
        return x + F.scaled_dot_product_attention(query, key, value, visible)


class Net(nn.Module):
    def __init__(self, width: int = 32, vocabulary: int = 48) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(2))
        self.head = nn.Linear(width, vocabulary, bias=False)

    def forward(self, tokens: Tensor, labels: Tensor, count: Tensor, **kwargs: Tensor) -> Tensor:
        hidden = self.embedding(tokens)
        for block in self.blocks:
            hidden = block(hidden)
        logits = self.head(hidden)
        shifted = None
        if not CP.bug:
            shifted = kwargs.get("shifted")
        return causal_loss(logits, labels, count, shifted)


def step(model: Net, inputs: dict[str, Tensor]) -> Tensor:
    shifted = shift(inputs["tokens"])
    count = (shifted != IGNORE).sum()
    tokens = shard(inputs["tokens"])
    loss: Tensor = model(tokens, tokens, count, shifted=shard(shifted))
    loss.backward()
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad, group=CP.group)
    total = loss.detach().clone()
    dist.all_reduce(total, group=CP.group)
    return total


def parallelize(model: Net, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    CP.group = mesh["sp"].get_group()
    CP.size = mesh["sp"].size()
    CP.rank = mesh["sp"].get_local_rank()
    CP.bug = options.get("bug", False)
