"""An encoder on rank 0, a denoiser on all, and a codec of which only the parts are called."""

import torch
import torch.distributed as dist
from torch import nn
from toy import Net, gather


class Encoder(nn.Sequential):
    pass


class Codec(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.decoder = nn.Linear(8, 8), nn.Sequential(nn.Tanh(), nn.Linear(8, 4))

    def decode(self, x):
        return self.decoder(self.scale(x))


dist.init_process_group("nccl")
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
encoder, denoiser, codec = Encoder(nn.Embedding(50, 8)), Net(), Codec()
with torch.inference_mode():
    x = encoder(torch.arange(12)[None]) if rank == 0 else torch.empty(1, 12, 8)
    dist.broadcast(x, 0)
    for _ in range(2):
        x = x - gather(denoiser.forward(x.chunk(size, 1)[rank]), 1)
    print(nn.Softmax(-1)(codec.decode(x)).sum())
