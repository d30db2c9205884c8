"""A tiny Wan pipeline for wan-cache-ulysses-hang.yaml, with diffusers' FirstBlockCache and a fix for it."""

from typing import Any

import torch
import torch.distributed as dist
from diffusers import (
    FirstBlockCacheConfig,
    FlowMatchEulerDiscreteScheduler,
    WanPipeline,
    WanTransformer3DModel,
)
from diffusers.hooks.first_block_cache import FBCHeadBlockHook


def pipeline(**config: Any) -> WanPipeline:
    transformer = WanTransformer3DModel(**config)
    # Random weights change too fast with the timestep for any cache to skip.
    transformer.condition_embedder.timesteps_proj.scale = 1e-4
    scheduler = FlowMatchEulerDiscreteScheduler()
    return WanPipeline(
        tokenizer=None, text_encoder=None, vae=None, scheduler=scheduler, transformer=transformer
    )


def call(pipe: WanPipeline, inputs: dict[str, Any]) -> Any:
    """The first frame, which rank 0 gets, is so large that the steps hardly change it."""
    inputs["latents"][:, :, 0] *= 30
    return pipe(**inputs)


def cache(pipe: WanPipeline) -> None:
    pipe.transformer.enable_cache(FirstBlockCacheConfig(threshold=0.1))


def cache_with_shared_decision(pipe: WanPipeline) -> None:
    """Measures the change over the tokens of all ranks."""

    def must_compute(hook: FBCHeadBlockHook, residual: torch.Tensor) -> bool:
        previous = hook.state_manager.get_state().head_block_residual
        if previous is None:
            return True
        sums = torch.stack([(residual - previous).float().abs().sum(), previous.float().abs().sum()])
        dist.all_reduce(sums)
        return bool(sums[0] > hook.threshold * sums[1])

    FBCHeadBlockHook._should_compute_remaining_blocks = must_compute
    cache(pipe)
