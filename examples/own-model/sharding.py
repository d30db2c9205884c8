"""Hand-written tensor parallelism for model.py."""

import torch
import torch.distributed as dist


def shard(model, mesh, options):
    ranks, rank, group = mesh["tp"].size(), mesh["tp"].get_local_rank(), mesh["tp"].get_group()

    def sum_over_ranks(module, inputs, result):
        dist.all_reduce(result, group=group)

    for block in model.blocks:
        gate, up = block.gate_up.weight.chunk(2)
        block.gate_up.weight.data = torch.cat([gate.chunk(ranks)[rank], up.chunk(ranks)[rank]])
        block.down.weight.data = block.down.weight.chunk(ranks, dim=1)[rank]
        if rank > 0 and not options.get("forget_bias"):
            block.down.bias = None  # Or else the sum would have it once for each rank.
        block.down.register_forward_hook(sum_over_ranks)
    return model
