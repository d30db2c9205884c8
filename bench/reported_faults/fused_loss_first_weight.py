"""A fused head and cross entropy that returns a loss for each token, which the trainer weights.
The bug reads the incoming gradient as a scalar, so every token gets the weight of the first."""

from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

LOSS = SimpleNamespace(fused=False, bug=False)


def logit_gradients(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.softmax(-1) - F.one_hot(labels, logits.shape[-1])


class FusedLinearCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
        losses = hidden.new_empty(len(hidden))
        grad_hidden = torch.empty_like(hidden)
        grad_weight = torch.zeros_like(weight)
        for start in range(0, len(hidden), 8):
            rows = slice(start, start + 8)
            logits = hidden[rows] @ weight.T
            losses[rows] = F.cross_entropy(logits, labels[rows], reduction="none")
            grad_logits = logit_gradients(logits, labels[rows])
            grad_hidden[rows] = grad_logits @ weight
            grad_weight += grad_logits.T @ hidden[rows]
        ctx.save_for_backward(hidden, weight, labels, grad_hidden, grad_weight)
        return losses

    @staticmethod
    def backward(ctx: Any, grad_losses: Tensor) -> tuple[Tensor, Tensor, None]:
        hidden, weight, labels, grad_hidden, grad_weight = ctx.saved_tensors
        if LOSS.bug:
            scale = grad_losses[0]
            grad_hidden = grad_hidden * scale
            grad_weight = grad_weight * scale
        else:
            grad_logits = logit_gradients(hidden @ weight.T, labels)
            grad_logits = grad_logits * grad_losses.unsqueeze(-1)
            grad_hidden = grad_logits @ weight
            grad_weight = grad_logits.T @ hidden
        return grad_hidden, grad_weight, None


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 2 * width)
        self.down = nn.Linear(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        hidden = F.gelu(self.up(self.norm(x)))
        update: Tensor = self.down(hidden)
        return x + update


class Net(nn.Module):
    def __init__(self, width: int = 32, vocabulary: int = 48) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(2))
        self.head = nn.Parameter(torch.randn(vocabulary, width))

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        hidden = self.embedding(tokens)
        for block in self.blocks:
            hidden = block(hidden)
        hidden = hidden.flatten(0, 1)
        if LOSS.fused:
            losses: Tensor = FusedLinearCrossEntropy.apply(hidden, self.head, labels.flatten())  # type: ignore[no-untyped-call]
        else:
            losses = F.cross_entropy(hidden @ self.head.T, labels.flatten(), reduction="none")
        return losses.view_as(labels)


def step(model: Net, inputs: dict[str, Tensor]) -> Tensor:
    losses: Tensor = model(inputs["tokens"], inputs["labels"])
    loss = (losses * inputs["token_weights"]).mean()
    loss.backward()
    return loss


def parallelize(model: Net, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    LOSS.fused = options.get("fused", False)
    LOSS.bug = options.get("bug", False)
