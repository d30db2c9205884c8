"""A model that fails while a tap is still in transit to rank 0, and one to run after it."""

import torch
import torch.distributed as dist


class Expert(torch.nn.Module):
    """Rank 0 rejects the output before it receives the tap that only rank 1 has."""

    rank = 0

    def __init__(self):
        super().__init__()
        self.expert = torch.nn.Linear(8, 8)

    def forward(self, x):
        if self.rank == 1:
            self.expert(x)
        return x * float("nan")


def note_rank(model, mesh, options):
    model.rank = mesh["tp"].get_local_rank()


def split_tokens(model, mesh, options):
    rank, whole = mesh["tp"].get_local_rank(), model.forward

    def forward(**inputs):
        dist.all_reduce(torch.zeros(1))
        return whole(**inputs).chunk(2, 1)[rank] + rank * options["offset"]

    model.forward = forward
