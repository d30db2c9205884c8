"""An ordinary script that knows nothing of lockstep: torchrun --nproc-per-node 2 infer.py

Each rank denoises its share of the tokens, and gathers the keys and values for attention.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn

WIDTH, HEADS, STEPS = 64, 4, 3


def gather_tokens(shard: torch.Tensor) -> torch.Tensor:
    shards = [torch.empty_like(shard) for _ in range(dist.get_world_size())]
    dist.all_gather(shards, shard.contiguous())
    return torch.cat(shards, dim=1)


class Attention(nn.Module):
    def __init__(self, gathers: bool) -> None:
        super().__init__()
        self.gathers = gathers
        self.to_qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.to_out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = self.to_qkv(x).chunk(3, dim=-1)
        if self.gathers:
            key, value = gather_tokens(key), gather_tokens(value)
        heads = [each.unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in (query, key, value)]
        return self.to_out(nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))


class Denoiser(nn.Module):
    def __init__(self, gathers: bool) -> None:
        super().__init__()
        self.proj_in = nn.Linear(16, WIDTH)
        self.blocks = nn.ModuleList(nn.Sequential(nn.LayerNorm(WIDTH), Attention(gathers)) for _ in range(2))
        self.proj_out = nn.Linear(WIDTH, 16)

    def forward(self, latents: torch.Tensor) -> torch.Tensor:
        x = self.proj_in(latents)
        for block in self.blocks:
            x = x + block(x)
        return self.proj_out(x)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--no-gather", action="store_true", help="a bug: attend to this rank's tokens only")
    arguments = parser.parse_args()
    dtype = getattr(torch, arguments.dtype)

    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    torch.manual_seed(0)
    model = Denoiser(gathers=not arguments.no_gather).to(device, dtype)
    latents = torch.randn(1, 24, 16).to(device, dtype)
    with torch.no_grad():
        for _ in range(STEPS):
            own = latents.chunk(dist.get_world_size(), dim=1)[dist.get_rank()]
            latents = latents - gather_tokens(model(own)) / STEPS
    print(f"mean size of the latents: {latents.abs().mean():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
