"""Times the wide model warm and without lockstep: `torchrun -m bench.peers.wide_forward forward|step`."""

import os
import statistics
import sys
import time

import torch
import torch.distributed as dist

from bench.wide_model import CHANNELS, DEPTH, TOKENS, Wide, parallelize

WARM_UPS, REPEATS = 3, 7


def run(model: Wide, x: torch.Tensor, has_backward: bool) -> None:
    with torch.set_grad_enabled(has_backward):
        result = model(x)
    if has_backward:
        model.zero_grad()
        result.backward(torch.randn_like(result))
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad)


def main(work: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    model, x = Wide(DEPTH), torch.randn(1, TOKENS, CHANNELS)
    parallelize(model)
    times = []
    for _ in range(WARM_UPS + REPEATS):
        dist.barrier()
        start = time.perf_counter()
        run(model, x, work == "step")
        times.append(time.perf_counter() - start)
    if dist.get_rank() == 0:
        print(statistics.median(times[WARM_UPS:]), flush=True)
    dist.barrier()
    # Gloo's threads sometimes abort an ordinary exit.
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
