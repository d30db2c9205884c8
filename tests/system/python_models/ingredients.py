"""A small model made of ingredients that mislead a comparison, a correct rewrite of it, and faults."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn
from torch.nn import functional

WIDTH = 32
TEMPERATURE = 0.7
# A rounding flips in bfloat16 with few levels, and in float32 only with many.
LEVELS = {"coarse_quantiser": 7, "fine_quantiser": 8191}


class Projection(nn.Linear):
    """A linear whose channel 0 may be an outlier. The model never computes with that channel."""

    def __init__(self, outlier="none"):
        super().__init__(WIDTH, WIDTH + 1)
        self.outlier = outlier

    def multiply(self, x):
        return super().forward(x)

    def cool(self, y):
        return y / TEMPERATURE

    def forward(self, x):
        y = self.multiply(x)
        if self.outlier == "channel":
            y[..., 0] *= 3000
        if self.outlier == "mask_constant":
            y[..., 0] = -1e9
            y = self.cool(y)
        return y


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = Projection()
        self.kernel = functional.scaled_dot_product_attention

    def forward(self, x, real):
        return self.out(self.kernel(*self.qkv(x).chunk(3, -1), real[:, None]))[..., 1:]


class Experts(nn.Module):
    def __init__(self, count=32):
        super().__init__()
        self.router = nn.Linear(WIDTH, count)
        self.weight = nn.Parameter(torch.empty(count, WIDTH, WIDTH))

    def forward(self, x):
        scores, chosen = self.router(x).topk(2)
        results = torch.einsum("btkoi,bti->btko", self.weight[chosen], x)
        return (scores.softmax(-1)[..., None] * results).sum(2)


def quantised(x, levels):
    step = x.abs().amax(-1, keepdim=True) / levels
    return (x / step).round() * step


@dataclass
class Prediction:
    hidden: torch.Tensor
    values: torch.Tensor


class Cache:
    def __init__(self, values):
        self.values = values


STRUCTURES = {
    "tensor": lambda hidden, values: values,
    "tuple": lambda hidden, values: (hidden, values),
    "dict": lambda hidden, values: {"hidden": hidden, "values": values},
    "dataclass": Prediction,
    "numpy": lambda hidden, values: {"hidden": hidden, "values": as_numpy(values)},
    "list_by_sample": lambda hidden, values: list(values),
    "cache": lambda hidden, values: {"hidden": hidden, "cache": Cache(values)},
    "squeezed": lambda hidden, values: values.squeeze(0),
    "shifted": lambda hidden, values: values[:, :-1],
    "guidance": lambda hidden, values: values,
    "constant_side": lambda hidden, values: (values, torch.zeros(())),
}


def as_numpy(values):
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy()


class Model(nn.Module):
    def __init__(self, structure, outlier, padding, tie, fault):
        super().__init__()
        self.structure, self.padding, self.tie, self.fault = structure, padding, tie, fault
        self.embed = nn.Linear(WIDTH, WIDTH)
        self.attention = Attention()
        self.norm = nn.LayerNorm(WIDTH)
        self.up = Projection(outlier)
        self.down = Projection()
        self.experts = Experts() if tie == "routing" else None
        self.head = Projection(outlier)
        # Not a module, so that a fault here shows only in the result.
        self.last_step = lambda logits: logits

    def forward(self, x, real):
        if self.padding == "left":
            x, real = x.flip(1), real.flip(1)
        if self.structure == "guidance":
            x, real = torch.cat([x / 2, x]), torch.cat([real, real])
        self.real = real

        hidden = self.embed(x)
        hidden = hidden + self.attention(hidden, real)
        inner = functional.silu(self.up(self.norm(hidden))[..., 1:])
        if self.tie in LEVELS:
            inner = quantised(inner, LEVELS[self.tie])
        hidden = hidden + self.down(inner)[..., 1:]
        if self.experts:
            hidden = hidden + self.experts(hidden)
        logits = self.head(hidden)

        if self.structure == "loss":
            loss = self.last_step(logits)[real][:, 1:].square().mean()
            return {"loss": loss, "values": self.decode(logits)}
        return STRUCTURES[self.structure](hidden, self.decode(self.last_step(logits)))

    def decode(self, logits):
        if self.tie == "argmax":
            return logits[..., 1:].argmax(-1)
        if self.tie == "frames":
            return (255 * logits[..., 1:].sigmoid()).round().to(torch.uint8)
        return logits


def multiply_in_halves(linear, x):
    """Rounds as a linear does whose inputs are split between two ranks."""
    (first, second), (left, right) = x.chunk(2, -1), linear.weight.chunk(2, -1)
    return functional.linear(first, left, linear.bias) + functional.linear(second, right)


def written_out_attention(query, key, value, allowed):
    wide = torch.promote_types(query.dtype, torch.float32)
    scores = query.to(wide) @ key.to(wide).mT / math.sqrt(WIDTH)
    return scores.masked_fill(~allowed, -math.inf).softmax(-1).to(value.dtype) @ value


def rewrite(model):
    """The same formulas, rounded differently."""
    model.attention.kernel = written_out_attention
    for module in model.modules():
        if isinstance(module, Projection):
            module.multiply = partial(multiply_in_halves, module)
            module.cool = lambda y: y * (1 / TEMPERATURE)


def one_token_zeroed(values, real, size):
    return values * (real.cumsum(1) != 2)[..., None]


# Each takes the values, which of their tokens are real, and the relative size of the error.
ERRORS = {
    "scale": lambda values, real, size: values * (1 + size),
    "leak": lambda values, real, size: values + size * values.roll(1, 0),
    "shifted_tokens": lambda values, real, size: values.roll(1, 1),
    "one_token": one_token_zeroed,
}


def corrupted(model, values):
    kind = model.fault["kind"]
    if model.fault["half_only"] and values.dtype != torch.bfloat16:
        return values
    if kind == "lost_token":
        return values[:, 1:]
    wrong = ERRORS[kind](values, model.real, model.fault["size"])
    # The outlier and the padding stay right, so a comparison that looks only at them sees nothing.
    wrong[..., 0] = values[..., 0]
    return torch.where(model.real[..., None], wrong, values)


def plant_fault(model):
    """The rewrite with a fault, so that rounding and flipped ties come before it."""
    rewrite(model)
    if model.fault["site"] == "last_step":
        model.last_step = partial(corrupted, model)
    else:
        module = model.get_submodule(model.fault["site"])
        module.register_forward_hook(lambda _module, _inputs, values: corrupted(model, values))
