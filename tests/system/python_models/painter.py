"""A sampler that turns noise into a sunset, so that the report's pictures show something."""

from typing import Any

import torch
import torch.distributed as dist
from PIL import Image
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

PATCH = 4
CHANNELS = 3 * PATCH * PATCH
# The frame, row and column that `one_wrong_pixel` changes.
WRONG_PIXEL = (-2, 13, 22)


def sunset(frames: int, height: int, width: int) -> Tensor:
    """Returns [frames, height, width, 3] in [-1, 1]."""
    time, y, x = torch.meshgrid(*(torch.arange(n) / n for n in (frames, height, width)), indexing="ij")
    scene = torch.lerp(torch.tensor([0.15, 0.25, 0.6]), torch.tensor([1.0, 0.55, 0.25]), 1.3 * y[..., None])
    scene[((x - 0.65) * width / height) ** 2 + (y - 0.35 - 0.3 * time) ** 2 < 0.02] = torch.tensor(
        [1, 0.9, 0.5]
    )
    scene[y > 0.62 + 0.09 * torch.sin(9 * x)] = torch.tensor([0.25, 0.2, 0.35])
    scene[y > 0.8 + 0.05 * torch.cos(6 * x)] = torch.tensor([0.08, 0.18, 0.15])
    return 2 * scene - 1


class Denoiser(nn.Module):
    def __init__(self, scene: Tensor, columns: int) -> None:
        super().__init__()
        self.register_buffer("scene", scene, persistent=False)
        self.embed, self.mix = nn.Linear(CHANNELS, 16), nn.Linear(16, CHANNELS)
        self.columns = columns
        self.group: dist.ProcessGroup | None = None
        self.chunks_per_rank, self.lacks_halo = 1, False
        self.cache: Tensor | None = None
        self.uses_cache = False

    def shards(self, count: int) -> list[Tensor]:
        ranks = self.group.size() if self.group else 1
        chunks = torch.arange(count).chunk(ranks * self.chunks_per_rank)
        return [torch.cat([chunks[r], chunks[-1 - r]][: self.chunks_per_rank]) for r in range(ranks)]

    def forward(self, x: Tensor, step: int) -> Tensor:
        shards = self.shards(x.shape[1])
        own = shards[self.group.rank() if self.group else 0]
        above = x.roll(self.columns, 1)[:, own]
        if self.lacks_halo and step >= 5:
            above[:, : self.columns] = 0
        if not (self.uses_cache and step > 2 and step % 3):
            self.cache = self.mix(torch.tanh(self.embed(x[:, own] + above)))
        parts = [self.scene[own] + 0.05 * self.cache - x[:, own]]
        if self.group:
            mine, parts = parts[0], [torch.empty_like(parts[0]) for _ in shards]
            dist.all_gather(parts, mine, group=self.group)
        return torch.cat(parts, 1)[:, torch.cat(shards).argsort()]


class Painter(nn.Module):
    def __init__(self, size: list[int], form: str = "tensor", steps: int = 8) -> None:
        super().__init__()
        frames, height, width = size
        self.grid = (frames, height // PATCH, width // PATCH)
        patches = sunset(*size).reshape(frames, self.grid[1], PATCH, self.grid[2], PATCH, 3).transpose(2, 3)
        self.denoiser = Denoiser(patches.reshape(-1, CHANNELS), self.grid[2])
        self.size, self.form, self.steps = size, form, steps
        self.error = 0.0

    def forward(self, noise: Tensor) -> Any:
        x = noise
        for step in range(self.steps):
            x = x + 0.4 * self.denoiser(x, step)
        video = (
            x.reshape(-1, *self.grid, PATCH, PATCH, 3).transpose(3, 4).reshape(-1, *self.size, 3).clamp(-1, 1)
        )
        frame, row, column = WRONG_PIXEL
        video[:, frame % self.size[0], row, column, 1] += self.error
        if self.form == "tensor":
            return video.permute(0, 4, 1, 2, 3).squeeze(2)
        video = (video + 1) / 2
        if self.form == "numpy":
            return {"frames": video.numpy()}
        pixels = (255 * video).round().byte().numpy()
        return {"frames": [[Image.fromarray(frame) for frame in sample] for sample in pixels]}


def split_tokens(model: Painter, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    model.denoiser.group = mesh["ring"].get_group()
    model.denoiser.chunks_per_rank = 2 if options.get("zigzag") else 1
    model.denoiser.lacks_halo = options.get("lacks_halo", False)
    if options.get("wrong_rank") == dist.get_rank():
        one_wrong_pixel(model)


def step_cache(model: Painter) -> None:
    model.denoiser.uses_cache = True


def one_wrong_pixel(model: Painter) -> None:
    model.error = 0.25


def one_nan(model: Painter) -> None:
    model.error = float("nan")


def counts_requests(model: Painter) -> None:
    model.denoiser.register_buffer("requests", torch.zeros(()), persistent=False)

    def count(module: Painter, _inputs: Any) -> None:
        module.error = 0.25 * module.denoiser.requests.item()
        module.denoiser.requests += 1

    model.register_forward_pre_hook(count)
