"""A hand-written training step with data parallelism and gradient accumulation."""

import torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy

# The reference runs with these.
settings = {"micro_batches": 1, "forget": None}


def configure(model, mesh, options):
    settings.update(options)


def step(model, inputs):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    tokens = inputs["mask"].sum()
    dist.all_reduce(tokens)
    total = 0
    chunks = [inputs[name].chunk(settings["micro_batches"]) for name in ("x", "labels", "mask")]
    for x, labels, mask in zip(*chunks, strict=True):
        loss = cross_entropy(model(x)[mask], labels[mask], reduction="sum") / tokens
        loss.backward()
        total += loss.detach()
    for name, parameter in model.named_parameters():
        if name != settings["forget"]:
            dist.all_reduce(parameter.grad)
    optimizer.step()
    dist.all_reduce(total)
    return total
