"""Small models with bugs for `lockstep explain` to find."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import scaled_dot_product_attention, silu

WIDTH, HEAD = 16, 4


@dataclass(frozen=True)
class State:
    hidden: torch.Tensor
    note: str


class Block(nn.Module):
    uses_mask = True

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.gate_up = nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.down = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x, mask):
        q, k, v = (
            part.unflatten(-1, (-1, HEAD)).transpose(1, 2) for part in self.qkv(self.norm(x)).chunk(3, -1)
        )
        attended = scaled_dot_product_attention(q, k, v, mask[:, None, None] if self.uses_mask else None)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        gate, up = self.gate_up(x).chunk(2, -1)
        return State(x + self.down(silu(gate) * up), "done")


class Net(nn.Module):
    def __init__(self, depth=2):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(depth))

    def forward(self, x, mask):
        for block in self.blocks:
            x = block(x, mask).hidden
        return x


def shard_with_two_bugs(model, mesh, options):
    """The second rank forgets the first block's mask, and every rank adds the last block's bias."""
    rank = mesh["tp"].get_local_rank()

    def own(weight, parts, dim):
        return torch.cat([part.chunk(2, dim)[rank] for part in weight.chunk(parts, dim)], dim)

    for block in model.blocks:
        block.qkv.weight.data = own(block.qkv.weight, 3, 0)
        block.gate_up.weight.data = own(block.gate_up.weight, 2, 0)
        for linear in (block.out, block.down):
            linear.weight.data = own(linear.weight, 1, 1)
            linear.register_forward_hook(lambda _module, _inputs, result: dist.all_reduce(result))
        if rank > 0 and block is not model.blocks[-1]:
            block.down.bias = None
    model.blocks[0].uses_mask = rank == 0


def shard_without_all_reduce(model, mesh, options):
    rank = mesh["tp"].get_local_rank()
    for block in model.blocks:
        block.gate_up.weight.data = block.gate_up.weight.unflatten(0, (2, 2, -1))[:, rank].flatten(0, 1)
        block.down.weight.data = block.down.weight.chunk(2, 1)[rank]
        if rank > 0:
            block.down.bias = None


def forget_masks(model):
    for block in model.blocks:
        block.uses_mask = False


def split_and_gather_tokens(model, mesh, options):
    def gathered(_module, inputs):
        own = inputs[0].chunk(2, 1)[dist.get_rank()].contiguous()
        if options.get("bug") == "values" and dist.get_rank() == 1:
            own = own + own.roll(1, -1)
        parts = [torch.empty_like(own) for _ in range(2)]
        dist.all_gather(parts, own)
        return torch.cat(parts[::-1] if options.get("bug") == "order" else parts, 1)

    model.blocks[0].qkv.register_forward_pre_hook(gathered)


class Reduce(nn.Module):
    def forward(self, x):
        if not hasattr(x, "placements"):
            return x
        from torch.distributed.tensor import Replicate

        return x.redistribute(placements=[Replicate()]).to_local()


class Chain(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.Linear(WIDTH, 12), nn.Tanh(), nn.Linear(12, WIDTH, bias=False), Reduce(), nn.Linear(WIDTH, 8)
        )


def shard_dtensors_with_two_bugs(model, mesh, options):
    """The first linear is doubled on the second rank, and the third, a partial sum, is halved."""
    from torch.distributed.tensor import Partial
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    for parameter in model[0].parameters():
        parameter[6:] *= 2
    model[2].weight /= 2
    row_split = RowwiseParallel(output_layouts=Partial(), use_local_output=False)
    parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(use_local_output=False), "2": row_split})
