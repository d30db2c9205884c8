"""A small guided sampler, with the ways in which engines run such a loop, and mistakes that they make."""

import torch
import torch.distributed as dist
from torch import nn

WIDTH = 16


class Block(nn.Module):
    def __init__(self, sharpness):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 32), nn.Linear(32, WIDTH)
        self.sharpness, self.group = sharpness, None

    def forward(self, x, context):
        total, tokens = x.float().sum(1, keepdim=True), x.shape[1]
        if self.group is not None:
            dist.all_reduce(total, group=self.group)
            tokens *= self.group.size()
        return x + self.down(torch.sin(self.sharpness * self.up(x + context + (total / tokens).to(x.dtype))))


class Denoiser(nn.Module):
    def __init__(self, sharpness):
        super().__init__()
        self.frequency = 10 * sharpness**2
        self.time, self.block, self.head = nn.Linear(WIDTH, WIDTH), Block(sharpness), nn.Linear(WIDTH, WIDTH)

    def forward(self, x, timestep, text):
        angles = timestep[:, None] * torch.linspace(0, self.frequency, WIDTH)
        context = self.time(angles.sin().to(x.dtype))[:, None] + text.mean(1, keepdim=True)
        return self.head(self.block(x, context))


class Sampler(nn.Module):
    """With a `gain` of over 1, the update itself magnifies every error in the latents."""

    def __init__(self, steps=10, gain=0, sharpness=3):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 8)
        self.denoiser = Denoiser(sharpness)
        self.steps, self.gain = steps, gain

    def forward(self, x, prompt):
        return self.decoder(self.sample(x, self.encoder(prompt), self.encoder(-prompt)))

    def sample(self, x, cond, uncond):
        for step in range(self.steps):
            timestep = self.timestep(step).expand(len(x))
            x = self.update(x, self.guide(*self.predict(x, timestep, cond, uncond), step), step)
        return x

    def timestep(self, step):
        return torch.tensor(0.99 - step / (self.steps + 1))

    def predict(self, x, timestep, cond, uncond):
        return self.denoiser(x, timestep, cond), self.denoiser(x, timestep=timestep, text=uncond)

    def guide(self, cond, uncond, step):
        return uncond + 3 * (cond - uncond)

    def update(self, x, velocity, step):
        return (torch.sin(self.gain * x) if self.gain else x) + velocity / self.steps


class WithMemory(nn.Module):
    """Each step writes into a tensor and a list that the loop passes to it."""

    class Step(nn.Linear):
        def forward(self, x, memory, history):
            memory += super().forward(x) / 4
            history.append(memory.tanh())
            return history[0] + history[-1]

    def __init__(self):
        super().__init__()
        self.denoiser = self.Step(WIDTH, WIDTH)

    def forward(self, x, prompt):
        memory, history = x * 0.3, []
        for _ in range(6):
            x = self.denoiser(x, memory, history)
        return x + memory + history[3]


def around(owner, name, new):
    """`new` gets the original method as its first argument."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: new(original, *args, **kwargs))


def other_rounding(model):
    for linear in (each for each in model.modules() if type(each) is nn.Linear):
        linear.forward = lambda x, at=linear: (x.double() @ at.weight.double().T + at.bias).to(x.dtype)


def one_batch(model):
    other_rounding(model)
    model.predict = lambda x, timestep, *texts: model.denoiser(
        x.repeat(2, 1, 1), timestep.repeat(2), torch.cat(texts)
    ).chunk(2)


def uncond_first(model):
    other_rounding(model)
    around(model, "predict", lambda plain, x, timestep, cond, uncond: plain(x, timestep, uncond, cond)[::-1])


def micro_batches(model):
    other_rounding(model)

    def predict(plain, *arguments):
        parts = [plain(*each) for each in zip(*(tensor.split(1) for tensor in arguments), strict=True)]
        return [torch.cat(branch) for branch in zip(*parts, strict=True)]

    around(model, "predict", predict)


def loop_for_each_sample(model):
    other_rounding(model)
    around(model, "sample", lambda plain, *given: torch.cat(list(map(plain, *(x.split(1) for x in given)))))


def rounded_memory(model):
    around(model.denoiser, "forward", lambda plain, x, *rest: plain(x * 3 / 3, *rest))


def bad_update(model):
    other_rounding(model)
    late = model.steps - 4
    around(model, "update", lambda plain, x, v, step: plain(x, v * (1.01 if step == late else 1), step))


def bad_last_update(model):
    last = model.steps - 1
    around(model, "update", lambda plain, x, v, step: plain(x, v * (1.01 if step == last else 1), step))


def bad_guidance(model):
    one_batch(model)
    around(model, "guide", lambda plain, cond, uncond, step: cond if step == 3 else plain(cond, uncond, step))


def bad_timestep(model):
    around(model, "timestep", lambda plain, step: plain({4: 5, 5: 4}.get(step, step)))


def bad_half_timestep(model):
    around(model, "timestep", lambda plain, step: plain(step).to(model.decoder.weight.dtype).float())


def bad_step_count(model):
    around(model, "update", lambda plain, x, v, step: x if step == 8 else plain(x, v, step))


def bad_late_block(model):
    calls = []

    def down(plain, hidden):
        calls.append(None)
        return plain(hidden) * (1.01 if len(calls) % (2 * model.steps) == 2 * model.steps - 4 else 1)

    around(model.denoiser.block.down, "forward", down)


def bad_text_cache(model):
    """Right only while it never hits, as it would not if each step got a copy of the text."""
    seen = {}

    def forward(plain, x, timestep, text):
        is_hit = seen.setdefault(id(text), [text, float(timestep[0])])[1] != float(timestep[0])
        return plain(x, timestep, text.flip(0) if is_hit else text)

    around(model.denoiser, "forward", forward)


def bad_half_guidance(model):
    def guide(plain, cond, uncond, step):
        return plain(cond, uncond, step) * (1 if cond.dtype == torch.float32 else 1.06)

    around(model, "guide", guide)


def gathered(tensor, group):
    parts = [torch.empty_like(tensor) for _ in range(group.size())]
    dist.all_gather(parts, tensor.contiguous(), group=group)
    return parts


def parallelize(model, mesh, options):
    """`sp` stripes the latents before the loop, so that the denoiser is called with shards."""
    names = [name for name in mesh.mesh_dim_names if mesh[name].size() > 1]
    if "cfg" in names:
        branch, scale = mesh["cfg"].get_local_rank(), options.get("input_scale", 1)
        model.predict = lambda x, timestep, *texts: gathered(
            model.denoiser(x * scale if branch else x, timestep, texts[branch]), mesh["cfg"].get_group()
        )
    if "sp" in names:
        group = model.denoiser.block.group = mesh["sp"].get_group()

        def sample(plain, x, *texts):
            parts = gathered(plain(x[:, group.rank() :: group.size()], *texts), group)
            return torch.stack(parts, 2).flatten(1, 2)

        around(model, "sample", sample)


def cache(model, every=3, resets=True, offset=0):
    """Reuses the change that the block made in a branch's earlier step."""
    block, state = model.denoiser.block, {"calls": 0}

    def forward(plain, x, context):
        step, branch = divmod(state["calls"], 2)
        state["calls"] += 1
        if (step + offset) % every != every - 1 or branch not in state:
            state[branch] = plain(x, context) - x
        return x + state[branch]

    def request(plain, *args, **kwargs):
        state["calls"] = 0 if resets else state["calls"]
        return plain(*args, **kwargs)

    around(block, "forward", forward)
    around(model, "forward", request)


def cache_never_reset(model):
    cache(model, resets=False)


def cache_never_used(model):
    cache(model, every=1000)


def cache_never_used_with_other_rounding(model):
    cache_never_used(model)
    down = model.denoiser.block.down
    down.forward = lambda x: (
        x[..., :16] @ down.weight[:, :16].T + x[..., 16:] @ down.weight[:, 16:].T + down.bias
    )


def cache_by_rank(model):
    """All ranks skip the same steps, but not those that one rank skips."""
    cache(model, offset=dist.get_world_size() - 1)


def reused_velocity(model):
    """Skips every third step's calls of the denoiser."""
    latest = {}

    def predict(plain, x, timestep, *texts):
        step = round((0.99 - float(timestep[0])) * (model.steps + 1))
        latest["pair"] = latest["pair"] if step % 3 == 2 else plain(x, timestep, *texts)
        return latest["pair"]

    around(model, "predict", predict)


def skip_at_a_tie(model, threshold=0):
    """Decides in Python, by a score that is nothing but rounding."""

    def forward(plain, x, context):
        result = plain(x, context)
        ratio = (
            model.denoiser.time(result).square().sum() / model.denoiser.time(result.flip(1)).square().sum()
        )
        return result if ratio.item() > 1 + threshold else (result + x) / 2

    around(model.denoiser.block, "forward", forward)


def tie_with_other_rounding(model):
    other_rounding(model)
    skip_at_a_tie(model)


def bad_threshold(model):
    skip_at_a_tie(model, -0.01)


def quantise(linear, levels):
    scale = linear.weight.abs().max() / levels
    linear.weight.copy_((linear.weight / scale).round() * scale)


def coarse_weights(model):
    quantise(model.denoiser.head, 7)
    quantise(model.denoiser.block.up, 127)


def coarse_weights_in_one_batch(model):
    quantise(model.denoiser.head, 7)
    one_batch(model)


def stale_buffer(model):
    model.register_buffer("first_text", torch.zeros(0), persistent=False)

    def sample(plain, x, cond, uncond):
        model.first_text = model.first_text if model.first_text.numel() else uncond
        return plain(x, cond, model.first_text)

    around(model, "sample", sample)


TEXTS_BY_SHAPE = {}


def stale_global(model):
    around(
        model.encoder,
        "forward",
        lambda plain, x: plain(TEXTS_BY_SHAPE.setdefault(x.shape, x.abs()) * x.sign()),
    )
