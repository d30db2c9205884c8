"""A model whose module reads torchrun's variables when it is imported."""

import os
import socket

import torch
import torch.distributed as dist

SEEN = [int(os.getenv(name, "-1")) for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")]
STORE = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
if "RANK" in os.environ:
    dist.init_process_group()


class Net(torch.nn.Linear):
    def forward(self, x):
        rank, size = dist.get_rank(), dist.get_world_size()
        assert [rank, rank, size, size] == SEEN, SEEN
        assert STORE[0] == "127.0.0.1"
        if size > 1:
            socket.create_connection(STORE).close()
        return super().forward(x)
