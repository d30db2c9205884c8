"""Models and patches for the gate and the profile."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

WIDTH = 32
SCRATCH_BYTES = 4 << 20


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return torch.tanh(self.linear(x))


class InPlace(Block):
    """Writes to its input, and to an object beside it."""

    def forward(self, x, *, cache):
        cache.calls += 1
        return super().forward(x.mul_(2)) + cache.calls


class Particular(Block):
    """Asserts the context that its parent sets up."""

    def forward(self, x, same, expanded):
        assert torch.is_autocast_enabled(x.device.type)
        assert not torch.is_grad_enabled()
        assert (x is same, x.is_contiguous(), expanded.stride(1)) == (True, False, 0)
        return super().forward(x).to(x.dtype), {"sum": x + expanded}


class Soft(nn.Module):
    def forward(self, x):
        return functional.softsign(x)


class Drifting(nn.Module):
    """Simulates a model whose code has changed since a capture."""

    def forward(self, x):
        return x * float(os.environ.get("MEASURED_DRIFT", "1"))


class Flat(nn.Module):
    def forward(self, x):
        return torch.ones_like(x)


class Cache:
    calls = 0


class Zoo(nn.Module):
    """A module for each thing that a gate must get right."""

    def __init__(self):
        super().__init__()
        self.drifting = Drifting()
        self.in_place = InPlace()
        self.particular = Particular()
        self.soft = Soft()
        self.flat = Flat()
        self.twice, self.untouched, self.wrong, self.wrong_later, self.hungry, self.bypassed = (
            Block() for _ in range(6)
        )

    def forward(self, x):
        x = self.in_place(self.drifting(x), cache=Cache())
        strided = torch.cat([x, x], -1)[..., :WIDTH]
        with torch.autocast(x.device.type, torch.bfloat16):
            x = self.particular(strided, strided, x[:, :1].expand_as(x))[1]["sum"]
        x = self.twice(self.twice(self.soft(x)) + self.flat(x))
        return self.bypass(self.hungry(self.wrong_later(self.wrong(self.untouched(x)))))

    def bypass(self, x):
        return self.bypassed(x)


def mixed(model):
    """A patch that is correct in some modules and wrong in others."""
    for module in (model.in_place, model.twice):
        module.linear.forward = lambda x, layer=module.linear: x @ layer.weight.T + layer.bias
    model.wrong.register_forward_pre_hook(lambda _module, inputs: inputs[0] * 1.0001)
    calls = []
    model.register_forward_pre_hook(lambda *_: calls.clear())
    model.wrong_later.register_forward_pre_hook(lambda *_: calls.append(1))
    model.wrong_later.register_forward_hook(lambda _module, _inputs, result: result + (len(calls) > 2))
    model.hungry.register_forward_hook(
        lambda _module, _inputs, result: result + result.new_zeros(SCRATCH_BYTES // result.itemsize)[0]
    )
    model.bypass = lambda x: torch.tanh(model.bypassed.linear(x))
    # The baseline must see neither the variable nor the function.
    functional.softsign = lambda x: x / (float(os.environ["MEASURED_OFFSET"]) + x.abs())


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(5))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


def compiled(model):
    def backend(graph, _inputs):
        return lambda *inputs: [each.clone() for each in graph(*inputs)]

    model.blocks[0].compile(backend=backend, fullgraph=True)
    # It goes through the compiler, and runs the operators that it ran before.
    model.blocks[1].compile(backend="eager", fullgraph=True)
    model.blocks[2] = torch.compile(model.blocks[2], backend=backend, fullgraph=True)
    # Nothing about this module shows that it is compiled.
    forward = torch.compile(model.blocks[4].forward, backend=backend, fullgraph=True)
    model.blocks[4].forward = lambda x: forward(x)


def clobbering(model):
    """Each block still returns the right result, but the first also overwrites its input."""
    for block in model.blocks:
        block.register_forward_hook(lambda _module, _inputs, result: result.clone())
    model.blocks[0].register_forward_hook(lambda _module, inputs, result: result + inputs[0].zero_())


def summed(model, _mesh, _options):
    def reduce(_module, _inputs, result):
        dist.all_reduce(result)
        return result / dist.get_world_size()

    for block in model.blocks:
        block.register_forward_hook(reduce)


class Counted(nn.Module):
    """Every kind of operator that has FLOPs."""

    def __init__(self):
        super().__init__()
        self.line = nn.Conv1d(16, 6, 3, stride=2, padding=1)
        self.grouped = nn.Conv2d(4, 6, (3, 2), stride=(1, 3), padding=(2, 0), dilation=(2, 1), groups=2)
        self.same = nn.Conv2d(4, 2, 3, padding="same", padding_mode="reflect")
        self.volume = nn.Conv3d(2, 3, (3, 1, 1), padding=(1, 0, 0), bias=False)
        self.up = nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, output_padding=1, groups=2)
        self.layers = nn.Sequential(nn.Linear(WIDTH, 8), nn.GELU(), nn.Linear(8, 4, bias=False))
        self.attention = Attention()

    def forward(self, x):
        image = x.unflatten(1, (4, 4))
        products = torch.baddbmm(x[:, :, :1], x, x.mT), torch.einsum("btc,bsc->bts", x, x), x[0] @ x[0, 0]
        with torch.autocast(x.device.type, torch.bfloat16):
            rounded = self.layers(x), torch.mm(x[0], x[0].T), self.same(image)
        maps = self.line(x), self.grouped(image), self.volume(image.unflatten(1, (2, 2))), self.up(image)
        return products, rounded, maps, self.attention(x)


class Attention(nn.Module):
    def forward(self, x):
        queries = x.unflatten(-1, (4, 8)).transpose(1, 2)
        keys = queries[:, :, :5]
        return functional.scaled_dot_product_attention(queries, keys, keys, is_causal=True)


def plain_attention(_model):
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)
