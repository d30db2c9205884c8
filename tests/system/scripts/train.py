"""Trains with DDP or FSDP2 for ever, with micro-batches and two optimisers."""

import argparse
import contextlib

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from toy import Net

parser = argparse.ArgumentParser()
parser.add_argument("--dtype")
parser.add_argument("--fsdp", type=int)
parser.add_argument("--no-sync", action="store_true")
arguments = parser.parse_args()

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
dtype = getattr(torch, arguments.dtype)
model = Net().to(dtype)
if arguments.fsdp > 1:
    from torch.distributed.fsdp import fully_shard

    for module in (*model.blocks, model):
        fully_shard(module, mesh=init_device_mesh("cpu", (size,)))
else:
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizers = [torch.optim.SGD([p for p in model.parameters() if p.ndim == n], lr=0.1) for n in (1, 2)]
criterion = torch.nn.CrossEntropyLoss()
while True:
    x, target = torch.randn(8, 8, 8).to(dtype)[rank::size], torch.randint(8, (8, 8))[rank::size]
    with model.no_sync() if arguments.no_sync else contextlib.nullcontext():
        for inputs, labels in zip(x.split(2), target.split(2), strict=True):
            (criterion(model(inputs), labels) * 2 / len(x)).backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
