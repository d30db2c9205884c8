"""Expert parallelism whose all-to-all combine already returns each token's complete result.

The bug still runs the all-reduce that other back ends need, which multiplies the result by the ranks.
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh


def all_to_all(x: Tensor, group: dist.ProcessGroup) -> Tensor:
    received = x.new_empty(x.shape)
    dist.all_to_all_single(received, x.contiguous(), group=group)
    return received


class SparseMoe(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(32)
        self.gate = nn.Linear(32, 4, bias=False)
        self.up = nn.Parameter(torch.randn(4, 32, 32))
        self.down = nn.Parameter(torch.randn(4, 32, 32))
        self.group: dist.ProcessGroup | None = None
        self.reduce_results = False

    def route(self, x: Tensor) -> Tensor:
        logits = self.gate(x)
        top, chosen = logits.topk(2, dim=-1)
        return torch.zeros_like(logits).scatter(-1, chosen, top.softmax(-1))

    def run_experts(self, x: Tensor, weights: Tensor, first: int) -> Tensor:
        out = torch.zeros_like(x)
        for index in range(weights.shape[-1]):
            hidden = F.silu(F.linear(x, self.up[first + index]))
            out = out + weights[..., index, None] * F.linear(hidden, self.down[first + index])
        return out

    def dispatch_and_combine(self, x: Tensor, weights: Tensor, group: dist.ProcessGroup) -> Tensor:
        tokens = all_to_all(x.expand(group.size(), *x.shape), group)
        shares = all_to_all(torch.stack(weights.chunk(group.size(), -1)), group)
        partial = self.run_experts(tokens, shares, group.rank() * shares.shape[-1])
        return all_to_all(partial, group).sum(0)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.norm(x).flatten(0, 1)
        weights = self.route(tokens)
        if self.group is None:
            out = self.run_experts(tokens, weights, 0)
        else:
            out = self.dispatch_and_combine(tokens, weights, self.group)
            if self.reduce_results:
                dist.all_reduce(out, group=self.group)
        return out.view(x.shape)


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(50, 32)
        self.layers = nn.ModuleList(SparseMoe() for _ in range(2))
        self.head = nn.Linear(32, 50)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.embed(ids)
        for layer in self.layers:
            x = x + layer(x)
        logits: Tensor = self.head(x)
        return logits


def parallelize(model: Net, mesh: DeviceMesh, options: dict[str, bool]) -> None:
    for module in model.modules():
        if isinstance(module, SparseMoe):
            module.group = mesh["ep"].get_group()
            module.reduce_results = options.get("bug", False)
