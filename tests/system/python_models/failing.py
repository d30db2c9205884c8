"""A model that fails in a chosen way unless it gets ten tokens."""

from pathlib import Path

import torch

ERRORS = {
    "value": lambda: ValueError("ten only"),
    "type": lambda: TypeError("a bug"),
    "cuda": lambda: RuntimeError("CUDA error: an illegal memory access was encountered"),
    "accelerator": lambda: torch.AcceleratorError("the device is lost"),
    "subclass": lambda: UnicodeError("a subclass of ValueError"),
    "os": lambda: OSError(28, "No space left"),
    "full_disk": lambda: Path("/dev/full").write_text("a cache"),
    "disk": lambda: RuntimeError("No space left on device"),
    "memory": MemoryError,
    "gpu_memory": lambda: torch.OutOfMemoryError("no room"),
}


class Unreadable(dict):
    """A result that raises inside lockstep's hook, not in the model's forward."""

    def items(self):
        raise ValueError("unreadable")


class TenTokensOnly(torch.nn.Module):
    def __init__(self, failure):
        super().__init__()
        if failure == "building":
            raise ValueError("a bad config")
        self.failure = failure
        self.linear, self.identity = torch.nn.Linear(4, 4), torch.nn.Identity()

    def forward(self, x):
        if x.shape[1] != 10:
            if self.failure == "shape":
                x = x + torch.zeros(10, 4)
            elif self.failure == "allocator":
                torch.empty(1 << 60, dtype=torch.uint8)
            elif self.failure == "hook":
                self.identity(Unreadable())
            else:
                raise ERRORS[self.failure]()
        return self.linear(x)
