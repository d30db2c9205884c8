"""A model that fails if the rank that runs it has loaded LibTorch."""

import os
from pathlib import Path

import torch


def rank_process():
    """Returns the /proc folder of the nearest ancestor that is a lockstep-rank."""
    process = Path(f"/proc/{os.getpid()}")
    while (process / "exe").resolve().name != "lockstep-rank":
        parent = (process / "stat").read_text().rpartition(")")[2].split()[1]
        process = Path(f"/proc/{parent}")
    return process


class Net(torch.nn.Linear):
    def forward(self, x):
        maps = (rank_process() / "maps").read_text()
        assert "libmpi" in maps
        assert "libtorch" not in maps, "the rank has loaded LibTorch"
        assert "libc10" not in maps, "the rank has loaded LibTorch"
        return super().forward(x)
