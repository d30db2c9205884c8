"""Tiny but complete diffusers pipelines, and the code that a user would write around them."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from diffusers import (
    AutoencoderKL,
    AutoencoderKLWan,
    EulerAncestralDiscreteScheduler,
    FlowMatchEulerDiscreteScheduler,
    FluxPipeline,
    FluxTransformer2DModel,
    StableDiffusionImg2ImgPipeline,
    StableDiffusionPipeline,
    UNet2DConditionModel,
    WanPipeline,
    WanTransformer3DModel,
)
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.distributed.device_mesh import DeviceMesh
from transformers import (
    CLIPTextConfig,
    CLIPTextModel,
    PreTrainedTokenizerFast,
    T5Config,
    T5EncoderModel,
    UMT5Config,
    UMT5EncoderModel,
)

WORDS = ["<pad>", "<unk>", "a", "the", "red", "blue", "fox", "boat", "runs", "in", "snow", "blurry", "dark"]
WIDTH = 16
T5 = {"vocab_size": len(WORDS), "d_model": WIDTH, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}


def tokenizer() -> PreTrainedTokenizerFast:
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", unk_token="<unk>", model_max_length=8
    )


def clip() -> CLIPTextModel:
    sizes = {"hidden_size": WIDTH, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return CLIPTextModel(CLIPTextConfig(vocab_size=len(WORDS), bos_token_id=0, eos_token_id=2, **sizes))


def image_vae() -> AutoencoderKL:
    """A latent pixel is an image pixel."""
    return AutoencoderKL(
        block_out_channels=(8,),
        norm_num_groups=2,
        scaling_factor=1.0,
        shift_factor=0.0,
        mid_block_add_attention=False,
    )


def wan(layers: int = 2, two_denoisers: bool = False, stochastic: bool = False) -> WanPipeline:
    """A latent pixel is 2 x 2 pixels of one frame, and a token 2 x 2 latent pixels."""

    def denoiser() -> WanTransformer3DModel:
        return WanTransformer3DModel(
            num_attention_heads=2,
            attention_head_dim=16,
            in_channels=4,
            out_channels=4,
            text_dim=WIDTH,
            freq_dim=16,
            ffn_dim=32,
            num_layers=layers,
            rope_max_seq_len=16,
        )

    vae = AutoencoderKLWan(
        base_dim=8,
        z_dim=4,
        dim_mult=[1, 1],
        num_res_blocks=0,
        temperal_downsample=[True],
        latents_mean=[0.0] * 4,
        latents_std=[1.0] * 4,
        scale_factor_temporal=2,
        scale_factor_spatial=2,
    )
    return WanPipeline(
        tokenizer=tokenizer(),
        text_encoder=UMT5EncoderModel(UMT5Config(**T5)),
        vae=vae,
        scheduler=FlowMatchEulerDiscreteScheduler(stochastic_sampling=stochastic),
        transformer=denoiser(),
        transformer_2=denoiser() if two_denoisers else None,
        boundary_ratio=0.75 if two_denoisers else None,
    )


def flux() -> FluxPipeline:
    transformer = FluxTransformer2DModel(
        in_channels=16,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=WIDTH,
        pooled_projection_dim=WIDTH,
        axes_dims_rope=(4, 6, 6),
    )
    return FluxPipeline(
        scheduler=FlowMatchEulerDiscreteScheduler(),
        vae=image_vae(),
        text_encoder=clip(),
        tokenizer=tokenizer(),
        text_encoder_2=T5EncoderModel(T5Config(**T5)),
        tokenizer_2=tokenizer(),
        transformer=transformer,
    )


def stable_diffusion(from_image: bool = False) -> StableDiffusionPipeline | StableDiffusionImg2ImgPipeline:
    """Both guidance branches run in one batch, and the scheduler adds noise at every step."""
    unet = UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(16,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        layers_per_block=1,
        norm_num_groups=2,
        cross_attention_dim=WIDTH,
        attention_head_dim=2,
    )
    return (StableDiffusionImg2ImgPipeline if from_image else StableDiffusionPipeline)(
        vae=image_vae(),
        text_encoder=clip(),
        tokenizer=tokenizer(),
        unet=unet,
        scheduler=EulerAncestralDiscreteScheduler(steps_offset=1),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


def loaded_flux(folder: str) -> FluxPipeline:
    return FluxPipeline.from_pretrained(folder)


def call(pipe: Any, inputs: dict[str, Any]) -> Any:
    return pipe(**inputs, return_dict=False)


def split_guidance(pipe: WanPipeline, mesh: DeviceMesh, options: dict[str, Any]) -> None:
    """Each rank of `cfg` runs one guidance branch. With `swap_at`, that step mixes the branches up."""
    branches, scheduler = mesh["cfg"], pipe.scheduler

    class OneBranch(WanPipeline):
        do_classifier_free_guidance = False

        def encode_prompt(self, **arguments: Any) -> tuple[torch.Tensor, None]:
            both = super().encode_prompt(**arguments | {"do_classifier_free_guidance": True})
            return both[branches.get_local_rank()], None

    def guided_step(own: torch.Tensor, timestep: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        cond, uncond = both = [torch.empty(own.shape, dtype=own.dtype, device=own.device) for _ in range(2)]
        dist.all_gather(both, own.contiguous(), group=branches.get_group())
        if scheduler.index_for_timestep(timestep) + 1 == options.get("swap_at"):
            cond, uncond = uncond, cond
        guided = uncond + pipe.guidance_scale * (cond - uncond)
        return type(scheduler).step(scheduler, guided, timestep, *args, **kwargs)

    pipe.__class__ = OneBranch
    scheduler.step = guided_step


def _after(owner: Any, method: str, change: Callable[[Any], Any]) -> None:
    original = getattr(owner, method)
    setattr(owner, method, lambda *args, **kwargs: change(original(*args, **kwargs)))


def fused_copy(pipe: WanPipeline) -> WanPipeline:
    """Correct. Returns another pipeline, with another denoiser."""
    transformer = WanTransformer3DModel.from_config(pipe.transformer.config).eval()
    transformer.load_state_dict(pipe.transformer.state_dict(), assign=True)
    transformer.fuse_qkv_projections()
    return WanPipeline(**pipe.components | {"transformer": transformer})


def wrong_copy(pipe: WanPipeline) -> None:
    pipe.transformer = fused_copy(pipe).transformer
    pipe.transformer.blocks[1].ffn.net[2].weight.data *= 1.01


def unassigned_copy(pipe: WanPipeline) -> WanTransformer3DModel:
    return fused_copy(pipe).transformer


def first_noise_for_all(pipe: Any) -> None:
    _after(pipe, "prepare_latents", lambda latents: latents[:1].expand_as(latents))


def results_reversed(pipe: Any) -> None:
    """Like the next one, it is outside every module."""
    if hasattr(pipe, "video_processor"):
        _after(pipe.video_processor, "postprocess_video", lambda videos: videos[::-1])
    else:
        _after(pipe.image_processor, "postprocess", lambda images: images[::-1])


def darker_in_half_precision(pipe: Any) -> None:
    _after(pipe.image_processor, "denormalize", lambda x: x * 0.8 if x.dtype == torch.bfloat16 else x + 0)


def rounded_inside(pipe: Any) -> None:
    pipe.transformer.proj_out.register_forward_hook(lambda _module, _inputs, result: result.half().to(result))


def sliced_vae(pipe: Any) -> None:
    """Correct."""
    pipe.vae.enable_slicing()
