"""Trains with DDP or FSDP2 for more steps than anyone would wait for."""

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
optimizer, criterion = torch.optim.SGD(model.parameters(), lr=0.1), torch.nn.MSELoss()
while True:
    x, target = torch.randn(2, 4, 6, 8).to(dtype)[:, rank::size]
    with model.no_sync() if arguments.no_sync else contextlib.nullcontext():
        criterion(model(x), target).backward()
    optimizer.step()
    optimizer.zero_grad()
