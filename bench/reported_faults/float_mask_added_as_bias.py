"""Joint attention over a padded prompt and an image.

The bug passes the mask of ones and zeros as floats, which the kernel adds to the scores, so padding is seen.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def extend_mask(text_mask: Tensor, image: Tensor, bug: bool) -> Tensor:
    image_mask = text_mask.new_ones(image.shape[:2])
    mask = torch.cat([text_mask, image_mask], 1)
    mask = mask[:, None, None, :]
    return mask.to(image.dtype if bug else torch.bool)


def plain_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    scores = q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1])
    scores = scores.masked_fill(mask == 0, -math.inf)
    return scores.softmax(-1) @ v


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(32)
        self.to_qkv = nn.Linear(32, 96)
        self.to_out = nn.Linear(32, 32)
        self.ff = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))

    def forward(self, x: Tensor, mask: Tensor, fused: bool) -> Tensor:
        qkv = self.to_qkv(self.norm(x))
        q, k, v = qkv.unflatten(-1, (3, 4, 8)).permute(2, 0, 3, 1, 4)
        attention = F.scaled_dot_product_attention if fused else plain_attention
        out = attention(q, k, v, mask)
        x = x + self.to_out(out.transpose(1, 2).flatten(2))
        result: Tensor = x + self.ff(x)
        return result


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.x_embedder = nn.Linear(8, 32)
        self.context_embedder = nn.Linear(16, 32)
        self.blocks = nn.ModuleList(Block() for _ in range(2))
        self.proj_out = nn.Linear(32, 8)
        self.fused = False
        self.bug = False

    def forward(self, latents: Tensor, prompt: Tensor, prompt_mask: Tensor) -> Tensor:
        image = self.x_embedder(latents)
        text = self.context_embedder(prompt)
        mask = extend_mask(prompt_mask, image, self.bug)
        x = torch.cat([text, image], 1)
        for block in self.blocks:
            x = block(x, mask, self.fused)
        result: Tensor = self.proj_out(x[:, text.shape[1] :])
        return result


def use_fused_attention(model: Net, bug: bool) -> None:
    model.fused = True
    model.bug = bug
