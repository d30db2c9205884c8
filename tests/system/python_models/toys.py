"""Small models, and ways to shard, patch and break them. One file, so that they share a fork server."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import pad, silu

WIDTH = 8
SCALE = 1.0

if log := os.environ.get("TOY_IMPORTS"):
    with Path(log).open("a") as file:
        file.write(f"{os.getpid()}\n")

if os.environ.get("TOY_THREAD"):
    THREAD = threading.Thread(target=threading.Event().wait, daemon=True)
    THREAD.start()


class Apply(nn.Module):
    """Makes a tap of a function's result."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


class Mlp(nn.Module):
    """Treats each token independently, so tokens can be sharded in any way."""

    def __init__(self, hidden=12):
        super().__init__()
        self.split = Apply(lambda x: x)
        self.fused = nn.Linear(WIDTH, 2 * hidden + WIDTH, bias=False)
        self.down = nn.Linear(hidden + WIDTH, WIDTH, bias=False)
        self.reduce = Apply(lambda x: x)
        self.phase = Apply(lambda x: torch.polar(torch.ones_like(x.float()), x.float()))
        self.norm = nn.LayerNorm(WIDTH)
        self.gather = Apply(lambda x: x)
        self.parts = [hidden, hidden, WIDTH]

    def forward(self, x, mask=None):
        x = self.split(x)
        gate, up, skip = self.fused(self.norm(x)).split(self.parts, dim=-1)
        mixed = self.reduce(self.down(torch.cat([silu(gate) * up, skip], dim=-1)))
        return self.gather(self.norm(x + self.phase(mixed).real.to(x.dtype))) * SCALE


def summed(x, group=None):
    x = x.clone()
    dist.all_reduce(x, group=group)
    return x


def gathered(x, group):
    parts = [None] * group.size()
    dist.all_gather_object(parts, x, group=group)
    return parts


def shard_columns(model, mesh, how):
    ranks, rank = mesh.size(), mesh.get_local_rank()

    def own(weight, sizes, dim, rank=rank):
        return [part.tensor_split(ranks, dim)[rank] for part in weight.split(sizes, dim)]

    rows = own(model.fused.weight, model.parts, 0, ranks - 1 - rank if how == "swapped_rows" else rank)
    model.fused.weight.data = torch.cat(rows)
    model.down.weight.data = torch.cat(own(model.down.weight, model.parts[1:], 1), 1)
    model.parts = [len(part) for part in rows]
    model.reduce.function = lambda x: summed(x, mesh.get_group())
    if how == "no_sum":
        model.reduce.function = lambda x: (dist.barrier(), x)[1]
    if how == "one_replica" and rank == 1:
        model.norm.bias.data += 0.01


def shard_tokens(model, mesh, how):
    ranks, rank = mesh.size(), mesh.get_local_rank()
    order = {}

    def split(x):
        tokens = order["tokens"] = x.shape[1]
        if how == "filler":
            x = pad(x, (0, 0, 0, -tokens % ranks), value=9.0)
        every = torch.arange(x.shape[1])
        held = every.tensor_split(ranks)
        if how == "segments":
            held = [
                torch.cat([part.tensor_split(ranks)[r] for part in (every[:4], every[4:])])
                for r in range(ranks)
            ]
        if how == "reversed":
            held = held[::-1]
        order["back"] = torch.cat(held).argsort()
        return x[:, held[rank]]

    def gather(x):
        parts = gathered(x, mesh.get_group())
        whole = torch.cat(parts[::-1] if how == "swapped_gather" else parts, 1)
        return x if how == "no_gather" else whole[:, order["back"]][:, : order["tokens"]]

    model.split.function, model.gather.function = split, gather


def shard(model, mesh, options):
    for axis, apply in (("tp", shard_columns), ("sp", shard_tokens)):
        if axis in mesh.mesh_dim_names and mesh[axis].size() > 1:
            apply(model, mesh[axis], options.get("how"))
    return model


def shard_as_dtensors(model, mesh, options):
    from torch.distributed.tensor import Partial, Replicate
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    plan = {"0": ColwiseParallel(use_local_output=False), "2": RowwiseParallel(use_local_output=False)}
    plan["2"].output_layouts = (Partial(),)
    parallelize_module(model, mesh["tp"], plan)
    model[3].function = lambda x: x.redistribute(placements=[Replicate()], async_op=True).to_local()
    return model


def chain():
    return nn.Sequential(
        nn.Linear(WIDTH, 10), nn.ReLU(), nn.Linear(10, WIDTH, bias=False), Apply(lambda x: x)
    )


def positional(model, inputs):
    return model(inputs["x"])


class Folder(nn.Module):
    """Correct for every batch, but its taps do not have the usual batch axis."""

    def __init__(self):
        super().__init__()
        self.rows, self.token_major, self.one_by_one = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.output = nn.Linear(WIDTH, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, x):
        x = self.rows(x.flatten(0, 1)).view_as(x)
        x = self.token_major(x.transpose(0, 1).flatten(0, 1)).view_as(x.transpose(0, 1)).transpose(0, 1)
        x = torch.cat([self.one_by_one(sample) for sample in x.split(1)])
        return {"note": "dropped", "values": [self.output(self.norm(x)), (None, x)]}


class Joint(nn.Module):
    """[image, text] tokens, or the text alone, with as many channels as the text has positions."""

    def __init__(self):
        super().__init__()
        self.text, self.joint = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.spoil = Apply(lambda x, real: x)
        self.pool = nn.Linear(WIDTH, WIDTH)

    def forward(self, image, text, mask):
        real = torch.cat([mask.new_ones(image.shape[:2]), mask], 1).unsqueeze(-1)
        joint = self.spoil(self.joint(torch.cat([image, self.text(text)], 1)), real)
        return joint, self.pool(joint.masked_fill(~real, 0).sum(1))


def nan_in_padding(model):
    model.spoil.function = lambda x, real: x.masked_fill(~real, torch.nan)


def last_channel_off(model):
    model.pool.register_forward_hook(lambda _module, _inputs, x: torch.cat([x[:, :-1], x[:, -1:] + 1], 1))


def last_image_token_off(model):
    model.spoil.function = lambda x, real: x.index_add(
        1, torch.tensor([WIDTH - 1]), torch.ones_like(x[:, :1])
    )


class LeftPadded(Joint):
    """Moves the padding to the front, as decoders do."""

    def forward(self, image, text, mask):
        return super().forward(image, text.flip(1), mask.flip(1))


def last_token_off(model):
    model.spoil.function = lambda x, real: torch.cat([x[:, :-1], x[:, -1:] + 1], 1)


class Distinct(nn.Module):
    """Embeds each distinct value of the batch once, in ascending order."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(1, WIDTH)

    def forward(self, x):
        values, places = x.unique(return_inverse=True)
        return self.embed(values.unsqueeze(1))[places]


class Banning(nn.Linear):
    def __init__(self):
        super().__init__(WIDTH, WIDTH)

    def forward(self, x):
        return super().forward(x).masked_fill(torch.arange(WIDTH) == 0, torch.finfo(x.dtype).min)


def leak(model):
    model.register_forward_pre_hook(
        lambda _module, _args, inputs: ((), {"x": inputs["x"] + inputs["x"].roll(1, 0) / 100}),
        with_kwargs=True,
    )


class Remembering(nn.Linear):
    def __init__(self):
        super().__init__(WIDTH, WIDTH)
        self.last = 0

    def forward(self, x):
        result, self.last = super().forward(x) + self.last, x.mean()
        return result


class Tied(nn.Module):
    _keep_in_fp32_modules = ("norm",)

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(20, WIDTH), nn.Linear(WIDTH, 20, bias=False)
        self.head.weight = self.embed.weight
        self.norm = nn.LayerNorm(WIDTH)
        self.register_buffer("offset", torch.rand(WIDTH))

    def forward(self, ids):
        assert self.head.weight is self.embed.weight
        assert not self.training
        assert not torch.is_grad_enabled()
        x = self.embed(ids) + self.offset
        return self.head(self.norm(x.to(self.norm.weight.dtype)).to(x.dtype))


class Renamed(nn.Module):
    """`chain` under other names."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict(zip("abcd", chain(), strict=True))

    def forward(self, x):
        for layer in self.layers.values():
            x = layer(x)
        return x


def make_inputs(samples, seed, dtype, device):
    rows = [torch.randn(5, WIDTH, generator=torch.Generator().manual_seed(seed + i)) for i in samples]
    return {"x": torch.stack(rows).to(device, dtype)}


def careless_inputs(samples, seed, dtype, device):
    return {"x": torch.randn(len(samples), 5, WIDTH, dtype=dtype, device=device)}


def remember_mesh(mesh):
    global MESH
    MESH = mesh


def sharded_from_the_start():
    """A model with unsharded weights that sums over the mesh that `setup` received."""
    model = Mlp()
    model.reduce.function = lambda x: summed(x / MESH["tp"].size(), MESH["tp"].get_group())
    return model


def rescale_every_model(model):
    global SCALE
    SCALE = 2.0


def rescale_if_asked(model):
    model.gather.function = lambda x: x * float(os.environ.get("TOY_SCALE", "1"))


def do_nothing(model, *_):
    return model


def call_with_thread(model, inputs):
    assert THREAD.is_alive()
    return model(**inputs)


def joint_inputs(samples, seed, dtype, device):
    values = torch.stack([torch.arange(WIDTH * WIDTH).view(WIDTH, WIDTH).add(i).sin() for i in samples])
    mask = torch.stack([torch.arange(WIDTH) < (2, 5)[i] for i in samples])
    return {"image": values.to(device, dtype), "text": values.mT.to(device, dtype), "mask": mask.to(device)}


def add_noise(model, inputs):
    return model(**inputs) + torch.rand(()) * 1e-3


def misbehave(model, mesh, options):
    """The last rank fails in the middle of the forward, while the others wait for it."""
    shard_columns(model, mesh["tp"], None)
    reduce = model.reduce.function

    def act(x):
        if dist.get_rank() == dist.get_world_size() - 1:
            FAILURES[options["how"]]()
        return reduce(x)

    if options["how"] == "wait_later" and dist.get_rank() == 0:
        reduce = wait_later
    if options["how"] == "gather_early":
        dist.all_gather_into_tensor(torch.empty(8 + 8 * dist.get_rank()), torch.ones(4 + 4 * dist.get_rank()))
    if options["how"] == "send_early":
        rank = dist.get_rank()
        (dist.send, dist.recv)[rank](torch.ones(8 - 4 * rank), 1 - rank, tag=7)
    if options["how"] == "raise_early" and dist.get_rank() == 0:
        raise_deep()
    if options["how"] == "raise_early":
        dist.barrier()
    model.reduce.function = act


def wait_later(x):
    functional = torch.ops._c10d_functional
    total = functional.all_reduce(x, "sum", dist.group.WORLD.group_name)
    return functional.wait_tensor(total)


def raise_deep():
    raise ValueError("no luck\non two lines")


def chatter():
    print('{"kind": "done"}', "chatter" * 20_000)
    os.write(1, bytes(range(256)))
    assert sys.stdin.read() == ""


def hang():
    Path(os.environ["TOY_PIDS"]).write_text(f"{os.getpid()} {os.getppid()}\n")
    time.sleep(3600)


FAILURES = {
    "raise": raise_deep,
    "exit": lambda: sys.exit(0),
    "die": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "chatter": chatter,
    "hang": hang,
    "wait_later": hang,
}


class Blocking(Mlp):
    """A batch of several samples blocks while the file TOY_BLOCK_FILE exists."""

    def forward(self, x):
        while len(x) > 1 and Path(os.environ["TOY_BLOCK_FILE"]).exists():
            time.sleep(0.01)
        return super().forward(x)


class ShowsWeights(nn.Module):
    """Has a tap for each of its parameters and floating buffers."""

    def __init__(self) -> None:
        super().__init__()
        self.stack = nn.Parameter(torch.empty(4, 16, 64))
        self.conv = nn.Conv1d(16, 4, 64, bias=False)
        self.normed = nn.utils.parametrizations.weight_norm(nn.Conv1d(16, 4, 64, bias=False))
        self.norm = nn.BatchNorm1d(256)
        self.register_buffer("table", torch.full([4], 3.0))
        self.show = nn.ModuleDict({name: nn.Identity() for name in self.shown()})

    def shown(self) -> dict[str, torch.Tensor]:
        return {
            "stack": self.stack,
            "conv": self.conv.weight,
            "normed": self.normed.parametrizations.weight.original1,
            "mean": self.norm.running_mean,
            "variance": self.norm.running_var,
            "table": self.table,
        }

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for name, tensor in self.shown().items():
            self.show[name](tensor.reshape(1, -1))
        return x.tanh()


def flood_and_kill_the_rank(_model: nn.Module) -> None:
    print("first words")
    for _ in range(40):
        print(("x" * 1023 + "\n") * 1024, end="")
    print("last words")
    server = Path(f"/proc/{os.getppid()}/stat").read_text()
    os.kill(int(server.rpartition(")")[2].split()[1]), signal.SIGKILL)


class Bulky(nn.Module):
    """Its taps exceed the tap exchange's memory budget several times, at different taps on each rank."""

    def __init__(self):
        super().__init__()
        self.split = Apply(lambda x: x)
        self.steps = nn.ModuleList(Apply(lambda x: x.flip(2) + 1) for _ in range(6))
        self.gather = Apply(lambda x: x.mean(2))

    def forward(self, x):
        x = self.split(x)
        for step in self.steps:
            x = step(x)
            dist.barrier()
        return self.gather(x)


def shard_lopsidedly(model, mesh, options):
    model.split.function = lambda x: x.tensor_split([1], 1)[dist.get_rank()]
    model.gather.function = lambda x: torch.cat(gathered(x.mean(2), mesh.get_group()), 1)
