"""Runs one forward in the way that its argument names. On one rank, every way gives the same result."""

import os
import signal
import sys

import lockstep
import torch
import torch.distributed as dist
from toy import Net, gather

way = sys.argv[1] if len(sys.argv) > 1 else "contiguous"
dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model, x = Net(), torch.randn(4, 12, 8)
own = x.chunk(size, 1)[rank]

with torch.no_grad():
    if way == "strided_samples":
        result = torch.stack(gather(model(x[rank::size]), None), 1).flatten(0, 1)
    elif way == "micro_batches":
        result = gather(torch.cat([model(each) for each in own.chunk(2)]), 1)
    elif way == "stages":
        model.blocks = model.blocks[rank : rank + 1]
        setattr(model, ("head", "embed")[rank], None)
        between = model(x) if rank == 0 else torch.empty(4, 12, 16)
        dist.broadcast(between, 0)
        result = model(between) if rank == 1 else None
    elif way == "swapped_in_script":
        result = torch.cat(gather(model(own), None)[::-1], 1)
    elif way == "swapped_in_model":
        model.finish = lambda shard: torch.cat(gather(shard, None)[::-1], 1)
        result = model(own).roll(6, 1)
    elif way == "unreduced":
        model.finish = lambda whole: whole * (0.25, 0.75)[rank]
        result = model(x)
        dist.all_reduce(result)
    elif way == "raises" and rank == 1:
        model(own)
        raise ValueError("no such prompt")
    elif way == "segfault" and rank == 1:
        os.kill(os.getpid(), signal.SIGSEGV)
    elif way == "idle":
        result = model(x)
        dist.barrier()
    else:
        if way == "unloaded" and rank == 1:
            model.blocks[1].up.reset_parameters()
        result = gather(model(own), 1)
if result is not None:
    lockstep.tap("result", result)
