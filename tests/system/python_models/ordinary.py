"""Small models with the habits of ordinary code, and patches for them. Those named `bad_` are faulty."""

import functools

import numpy as np
import PIL.Image
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

WIDTH = 32


class Cache:
    def __init__(self, keys):
        self.layers = [{"keys": keys}]


def frames(y):
    return (y.float().sigmoid() * 255).numpy().round().astype(np.uint8)


def penalised(y, penalty=0.5):
    masked = y.masked_fill(torch.arange(WIDTH) < 24, -1e9).masked_fill(torch.arange(WIDTH) < 1, -torch.inf)
    return (masked - penalty * (torch.arange(WIDTH) % 2)).argmax(-1)


def contrastive_loss(y, negatives=True):
    scores = y[:, 0] @ y[:, 1].T
    scores = scores if negatives else scores.masked_fill(torch.eye(len(y)) == 0, -torch.inf)
    return F.cross_entropy(scores, torch.arange(len(y)))


def quantised(y, wide=torch.float32):
    """The largest value of each token becomes 127, which bfloat16 may round up to 128."""
    scale = y.to(wide).abs().amax(-1, keepdim=True) / 127
    return ((y / scale).round().to(torch.int8) * scale).to(y.dtype)


def upsampled(y, divide=lambda positions: positions / 41):
    return y[:, divide(torch.arange(41 * y.shape[1])).floor().long()]


# What a model makes of its last layer's result.
ENDINGS = {
    "plain": lambda y: y,
    "dict": lambda y: {"mean": y[..., :16], "logvar": y[..., 16:], "zero": torch.zeros(3)},
    "parts": lambda y: {
        "logits": y,
        "images": [PIL.Image.fromarray(each) for each in frames(y)],
        "lengths": [len(each) for each in y],
        "cache": Cache(y.cos()),
        "text": "done",
    },
    "array": lambda y: y.numpy(),
    "by_sample": list,
    "ragged_lists": lambda y: [each[each[:, 0] > 0, 1].tolist() for each in y],
    "longest": lambda y: nn.utils.rnn.pad_sequence([each[each[:, 0] > 0] for each in y], batch_first=True),
    "one_label": lambda y: y[:, 0].argmax(-1),
    "length": lambda y: {"hidden": y, "seen": y.shape[1]},
    "first_sample": lambda y: y[0],
    "state": lambda y: y[None, :, -1],
    "scaled_mask": lambda y: y.masked_fill(torch.arange(WIDTH) < 8, -1e9) * torch.arange(1, 9)[:, None],
    "penalised": penalised,
    "squeezed": lambda y: y[:, 0].squeeze(),
    "shifted": lambda y: y[:, 1:],
    "downsampled": lambda y: y[:, ::2],
    "guided": lambda y: torch.cat([y, 2 * y]),
    "loss": lambda y: (y.square().mean(), y[:, 0] @ y[:, 1].T),
    "contrastive": contrastive_loss,
    "with_contrastive": lambda y: (y, contrastive_loss(y)),
    "quantised": quantised,
    "upsampled": upsampled,
    "flat_gate": lambda y: y.masked_fill((y.flatten() > 0).view_as(y), 9),
    "rating": lambda y: (y[:, 0, 0].float() * 100).round().long(),
    "buckets": lambda y: torch.div(input=y.float(), other=0.5, rounding_mode="floor").long(),
    "labels": lambda y: y.argmax(-1),
    "banned": lambda y: y.masked_fill(torch.arange(WIDTH) < 3, -torch.inf),
}


class Net(nn.Module):
    def __init__(self, ending="plain", timestep=False, float32_only=False):
        super().__init__()
        self.first, self.last = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.ending, self.timestep, self.float32_only = ENDINGS[ending], timestep, float32_only

    def forward(self, x, mask=None):
        if self.float32_only and x.dtype == torch.float64:
            raise NotImplementedError("no float64 kernel")
        if self.timestep:
            # In half precision this product is rounded so much that the oracle is far away.
            x = x + (x[:, :1] * 997).sin()
        return self.ending(self.last(F.silu(self.first(self.prepare(x)))))

    def prepare(self, x):
        return x + (700 * 0.9 ** torch.arange(WIDTH, dtype=torch.float32)).sin().to(x.dtype)


def in_two_sums(model):
    """Rounds differently, as tensor parallelism does."""
    layer = model.first
    layer.forward = lambda x: (
        F.linear(x[..., :9], layer.weight[:, :9]) + F.linear(x[..., 9:], layer.weight[:, 9:], layer.bias)
    )


def _then(model, change):
    ending = model.ending
    model.ending = lambda y: change(ending(y).copy() if isinstance(ending(y), dict) else ending(y))


def keys_reversed(model):
    _then(model, lambda result: dict(reversed(result.items())))


def bad_swapped_keys(model):
    _then(model, lambda result: {"logvar": result["mean"], "mean": result["logvar"], "zero": result["zero"]})


def bad_cache(model):
    _then(model, lambda result: result | {"cache": Cache(result["logits"].sin())})


def bad_images(model):
    _then(model, lambda result: result | {"images": [each.rotate(180) for each in result["images"]]})


def bad_no_images(model):
    _then(model, lambda result: result | {"images": None})


def bad_renamed_keys(model):
    _then(model, lambda result: {key.upper(): value for key, value in result.items()})


def bad_doubled(model):
    _then(model, lambda y: torch.where(y > -1e8, 2 * y, y))


def bad_batch_first(model):
    _then(model, lambda y: y.transpose(0, 1))


def bad_no_penalty(model):
    model.ending = lambda y: penalised(y, 0)


def returns_float64(model):
    _then(model, lambda y: y.double())


def bad_first_labels(model):
    """Only the first request is wrong, and only in half precision."""
    ending, is_first = model.ending, iter([True])
    model.ending = lambda y: ending(-y if next(is_first, False) and y.dtype != torch.float32 else y)


def bad_lost_token(model):
    _then(model, lambda y: y[:, :-1])


def bad_interleaved(model):
    _then(model, lambda y: y.unflatten(0, (2, -1)).transpose(0, 1).flatten(0, 1))


def bad_loss(model):
    _then(model, lambda result: (result[0] * 1.001, result[1]))


def bad_no_negatives(model):
    ending = model.ending
    model.ending = lambda y: (
        (y, contrastive_loss(y, False)) if ending is not contrastive_loss else contrastive_loss(y, False)
    )


def bad_overflow(model):
    model.ending = lambda y: quantised(y, y.dtype)


def bad_reciprocal(model):
    model.ending = lambda y: upsampled(y, lambda positions: positions * (1 / 41))


def bad_one_token(model):
    in_two_sums(model)
    model.last.register_forward_hook(lambda module, inputs, y: y + (torch.arange(y.shape[1]) == 3)[:, None])


def bad_second_best(model):
    model.ending = lambda y: y.topk(2).indices[..., 1]


def bad_half_kernel(model):
    model.last.register_forward_hook(lambda _m, _i, y: y if y.dtype == torch.float32 else 1.3 * y)


def bad_slightly(model):
    model.last.register_forward_hook(lambda _m, _i, y: 1.0001 * y)


def bad_stale(model):
    seen = {}
    model.first.register_forward_hook(lambda _m, _i, y: seen.setdefault(y.shape, y))


def bad_first_request(model):
    calls = []
    model.first.register_forward_hook(lambda _m, _i, y: calls.append(1) or (y if len(calls) > 1 else 2 * y))


def same_maths(model):
    angles = 700 * torch.exp(torch.arange(WIDTH) * np.log(0.9))
    model.prepare = lambda x: x + angles.sin().to(x.dtype)


def new_weights(model):
    model.last.bias.data = model.last.bias.data.nextafter(torch.tensor(9.0))


def numpy_rounding(model):
    ending = model.ending
    model.ending = lambda y: ending(y) / 3 * 3


def cached_positions(model):
    table = functools.cache(lambda dtype, prepare=model.prepare: prepare(torch.zeros((), dtype=dtype)))
    model.prepare = lambda x: x + table(x.dtype)


def does_nothing(model):
    pass


def fsdp_in_bfloat16(model, mesh, _options):
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard  # Slow to import.

    fully_shard(model, mesh=mesh["dp"], mp_policy=MixedPrecisionPolicy(param_dtype=torch.bfloat16))


def shard_the_cache(model, mesh, _options):
    def shard(result):
        dist.barrier()
        keys = result["cache"].layers[0]["keys"].chunk(2, -1)[mesh["tp"].get_local_rank()]
        return result | {"cache": Cache(keys)}

    _then(model, shard)


def bad_bias_on_every_rank(model, mesh, _options):
    """The bias is so small a part that no label changes."""
    layer, part = model.last, mesh["tp"].get_local_rank()

    def forward(x):
        y = F.linear(x.chunk(2, -1)[part], layer.weight.chunk(2, 1)[part], layer.bias * 0.5001)
        dist.all_reduce(y)
        return y

    layer.forward = forward


class Experts(nn.Module):
    """Chooses experts and rounds activations in plain functions, which no tap sees."""

    def __init__(self):
        super().__init__()
        self.first, self.router = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 8)
        self.experts = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(8))
        self.last, self.bias = nn.Linear(WIDTH, WIDTH), 0

    def forward(self, x):
        h = self.first(x)
        chosen = (self.router(h) + self.bias).topk(2).indices
        gates = F.one_hot(chosen, 8).sum(-2).to(h.dtype)
        return self.last(
            sum(gates[..., i, None] * expert((h * 8).round() / 8) for i, expert in enumerate(self.experts))
        )


def bad_routing(model):
    model.router.register_forward_pre_hook(
        lambda _m, inputs: setattr(
            model,
            "bias",
            (inputs[0].dtype != torch.float32) * torch.linspace(-0.2, 0.2, 8).to(inputs[0].dtype),
        )
    )


def bad_last_token(model):
    def zero_it(_module, _inputs, y):
        y[:, -1] *= y.dtype == torch.float32

    model.last.register_forward_hook(zero_it)


def bad_fast_path(model):
    """Like PyTorch's own fast paths, it is off while operators are intercepted."""
    in_two_sums(model)

    def double(_module, _inputs, y):
        return y if y.dtype == torch.float32 or torch.overrides.has_torch_function((y,)) else 2 * y

    model.last.register_forward_hook(double)


def upcast_scores(y, wide=torch.float32):
    return (y.to(torch.promote_types(y.dtype, wide)).sigmoid() + 6).argmax(-1)


def bad_no_upcast(model):
    model.ending = lambda y: upcast_scores(y, y.dtype)


def with_upcast():
    model = Net()
    model.ending = upcast_scores
    return model


def fixed_prompts(samples, seed, dtype, device):
    return {
        "x": torch.stack([(torch.arange(8 * WIDTH) + each).sin().view(8, WIDTH) for each in samples]).to(
            dtype
        )
    }


class LeftPadded(nn.Module):
    """Its large position embeddings make the trimmed sample look like the start of the padded one."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(WIDTH, WIDTH)

    def forward(self, x, mask):
        positions = torch.arange(x.shape[1] * WIDTH).reshape(-1, WIDTH).square().sin().to(x.dtype)
        return self.first(x.flip(1) + 100 * positions)


class LeftMasked(LeftPadded):
    def forward(self, x, mask):
        return self.first(x.flip(1))


class WithSummary(LeftPadded):
    """Halves the padded axis, and appends a token after the padding."""

    def forward(self, x, mask):
        summary = (x * mask[..., None]).sum(1, keepdim=True)
        return self.first(torch.cat([x[:, ::2], summary], 1))


class WithPrefix(LeftPadded):
    """Puts eight real tokens before a halved axis that is padded on the left."""

    def forward(self, x, mask):
        prefix = (x[:, :1] * torch.arange(1, 9)[:, None]).sin()
        return self.first(torch.cat([prefix, x[:, ::2].flip(1)], 1))


def bad_prefix_of_first_sample(model):
    def double_the_last(_module, _inputs, y):
        y[0, 7] *= 2

    model.first.register_forward_hook(double_the_last)


def bad_real_tokens(model):
    def double_the_last(_module, _inputs, y):
        y[:, -1] *= 2

    model.first.register_forward_hook(double_the_last)
