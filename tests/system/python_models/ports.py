"""A plain model, its port with fused linears and convolutions, and ways to load that port wrongly."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

WIDTH, HEAD = 16, 4
# Four query heads share two key heads.
QKV = (16, 8, 8)


def attend(q, k, v):
    q, k, v = (each.unflatten(-1, (-1, HEAD)).transpose(1, 2) for each in (q, k, v))
    return functional.scaled_dot_product_attention(q, k, v, enable_gqa=True).transpose(1, 2).flatten(2)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.to_q, self.to_k, self.to_v = (nn.Linear(WIDTH, width) for width in QKV)
        self.to_out = nn.Linear(WIDTH, WIDTH)
        self.gate, self.up = (nn.Conv1d(WIDTH, WIDTH, 1, bias=False) for _ in range(2))

    def forward(self, x):
        h = self.norm(x)
        x = x + self.to_out(attend(self.to_q(h), self.to_k(h), self.to_v(h)))
        return x + (self.gate(x.mT).sigmoid() * self.up(x.mT)).mT


class FusedBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, sum(QKV))
        self.o_proj = nn.Linear(WIDTH, WIDTH)
        self.gate_up = nn.Conv1d(WIDTH, 2 * WIDTH, 1, bias=False)
        self.swaps_chunks = False
        self.ranks = 1

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).split([width // self.ranks for width in QKV], -1)
        x = x + self.o_proj(attend(q, v, k) if self.swaps_chunks else attend(q, k, v))
        gate, up = self.gate_up(x.mT).chunk(2, 1)
        return x + (gate.sigmoid() * up).mT


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(2))

    def forward(self, x, mask=None):
        return self.blocks[0](self.blocks[1](self.blocks[0](x)))


class Port(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(FusedBlock() for _ in range(2))

    def forward(self, x, mask=None):
        return self.layers[0](self.layers[1](self.layers[0](x)))


def port_weights(plain, order="qkv"):
    """What a port's loader makes of the plain model's state dict."""
    weights = {}
    for index, block in enumerate(plain.blocks):
        own = {"gate_up.weight": torch.cat([block.gate.weight, block.up.weight])}
        for leaf in ("weight", "bias"):
            own[f"qkv.{leaf}"] = torch.cat([block.get_parameter(f"to_{each}.{leaf}") for each in order])
            own[f"o_proj.{leaf}"] = getattr(block.to_out, leaf)
            own[f"norm.{leaf}"] = getattr(block.norm, leaf)
        weights |= {f"layers.{index}.{name}": each.detach() for name, each in own.items()}
    return weights


def swap_chunks(model):
    model.layers[1].swaps_chunks = True


def rescale(model):
    """Changes two weights, and not the result."""
    model.layers[1].o_proj.weight *= 2
    model.layers[1].o_proj.bias *= 2
    model.layers[1].o_proj.register_forward_hook(lambda _module, _inputs, result: result / 2)


def shard_heads(model, mesh, options):
    """Each rank has its own heads of q, k and v, and only the first has the bias that is summed."""
    ranks, rank = mesh["tp"].size(), mesh["tp"].get_local_rank()
    shard = options.get("shard", rank)
    for block in model.layers:
        block.ranks = ranks
        for each in (block.qkv.weight, block.qkv.bias):
            each.data = torch.cat([part.chunk(ranks)[rank] for part in each.split(QKV)])
        block.o_proj.weight.data = block.o_proj.weight.chunk(ranks, 1)[shard].clone()
        block.o_proj.bias *= rank == 0
        block.o_proj.register_forward_hook(lambda _module, _inputs, part: dist.all_reduce(part) and None)
    if rank == options.get("unloaded"):
        model.layers[0].norm.reset_parameters()
