"""The architectures of `./dev bench zoo`: small configs, inputs, and the layouts that their library has."""

from dataclasses import dataclass
from typing import Any

from bench.small_models import model_case
from bench.stock.models import (
    CONVOLUTIONS,
    DECODER,
    LATENTS,
    MASK,
    POOLED,
    PROMPT,
    STACK,
    STOCK_MODELS,
    TIMESTEP,
    TOKENS,
    StockModel,
)

Layout = dict[str, int]


@dataclass(frozen=True)
class ZooModel(StockModel):
    class_name: str
    layouts: tuple[Layout, ...] = ()
    # A function of zoo_builder.py.
    call: str | None = None
    fsdp_options: dict[str, Any] | None = None


TP, PP, EP, ULYSSES, RING = ({axis: 2} for axis in ("tp", "pp", "ep", "ulysses", "ring"))
HEADS = {"num_attention_heads": 4, "attention_head_dim": 16, "num_layers": 2}
VIDEO = {"hidden_states": {"shape": ["batch", 4, 2, 4, 8]}, **TIMESTEP, **PROMPT}
IMAGE = {"hidden_states": LATENTS, **TIMESTEP, **PROMPT}
PROMPT_MASK = {"encoder_attention_mask": MASK}
BOOLEAN_MASK = {"encoder_attention_mask": MASK | {"dtype": "bool"}}
FRACTION = {"timestep": {"shape": ["batch"], "uniform": [0, 1]}}
PIXELS = {"pixel_values": {"shape": ["batch", 3, 16, 16]}}
ENCODER = STACK | {"vocab_size": 128}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
SIZE = {"shape": ["batch", 2], "fill": 64.0}


def stock(name: str, class_name: str, *layouts: Layout) -> ZooModel:
    return ZooModel(STOCK_MODELS[name].settings, STOCK_MODELS[name].inputs, class_name, layouts)


def in_diffusers(name: str, settings: dict[str, Any], inputs: dict[str, Any], *layouts: Layout) -> ZooModel:
    return ZooModel(settings, inputs, f"diffusers:{name}", layouts)


def in_transformers(name: str, settings: dict[str, Any], inputs: dict[str, Any] = TOKENS) -> ZooModel:
    return ZooModel(settings, inputs, f"transformers:{name}")


def decoder(name: str, *layouts: Layout, **settings: Any) -> ZooModel:
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    inputs = TOKENS | {"use_cache": False}
    return ZooModel(DECODER | tokens | settings, inputs, f"transformers:{name}ForCausalLM", layouts)


def family_config(family: str) -> dict[str, Any]:
    config: dict[str, Any] = model_case(family)["model"]["config"]
    return config


ZOO = {
    "aura_flow": in_diffusers(
        "AuraFlowTransformer2DModel",
        {
            "sample_size": 8,
            "num_mmdit_layers": 1,
            "num_single_dit_layers": 1,
            "attention_head_dim": 16,
            "num_attention_heads": 4,
            "joint_attention_dim": 32,
            "caption_projection_dim": 64,
            "pos_embed_max_size": 16,
        },
        IMAGE | FRACTION,
    ),
    "autoencoder_kl": in_diffusers(
        "AutoencoderKL",
        CONVOLUTIONS
        | {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2},
        {"sample": PIXELS["pixel_values"]},
    ),
    "cogvideox": in_diffusers(
        "CogVideoXTransformer3DModel",
        HEADS
        | {"in_channels": 4, "out_channels": 4, "time_embed_dim": 32, "text_embed_dim": 32}
        | {"sample_width": 8, "sample_height": 8, "sample_frames": 5, "max_text_seq_length": 24},
        IMAGE | {"hidden_states": {"shape": ["batch", 2, 4, 8, 8]}},
    ),
    "cogview4": in_diffusers(
        "CogView4Transformer2DModel",
        HEADS
        | {
            "in_channels": 4,
            "out_channels": 4,
            "text_embed_dim": 32,
            "time_embed_dim": 32,
            "condition_dim": 8,
        },
        IMAGE | dict.fromkeys(("original_size", "target_size", "crop_coords"), SIZE),
    ),
    "dit": ZooModel(
        HEADS | {"sample_size": 8},
        {"hidden_states": LATENTS, **TIMESTEP, "class_labels": TIMESTEP["timestep"]},
        "diffusers:DiTTransformer2DModel",
        # The model calls the first block's norm from outside that block.
        fsdp_options={"blocks": ["transformer_blocks.*.attn1", "transformer_blocks.*.ff"]},
    ),
    "flux": stock("flux", "diffusers:FluxTransformer2DModel", ULYSSES, RING, TP),
    "flux2": in_diffusers(
        "Flux2Transformer2DModel",
        family_config("flux2"),
        {
            "hidden_states": {"shape": ["batch", 16, 16]},
            "img_ids": {"shape": ["batch", 16, 4], "grid": [1, 4, 4, 1]},
            "txt_ids": {"shape": ["batch", "text", 4], "grid": [1, 1, 1, 24]},
            **FRACTION,
            **PROMPT,
        },
        ULYSSES,
        RING,
        TP,
    ),
    "hunyuan_video": in_diffusers(
        "HunyuanVideoTransformer3DModel",
        HEADS
        | {"in_channels": 4, "out_channels": 4, "num_single_layers": 1, "num_refiner_layers": 1}
        | {"text_embed_dim": 32, "pooled_projection_dim": 32, "rope_axes_dim": [4, 6, 6]}
        | {"guidance_embeds": False},
        VIDEO | PROMPT_MASK | POOLED,
    ),
    "ltx_video": in_diffusers(
        "LTXVideoTransformer3DModel",
        HEADS | {"in_channels": 4, "out_channels": 4, "cross_attention_dim": 64, "caption_channels": 32},
        {"hidden_states": {"shape": ["batch", 16, 4]}, "num_frames": 2, "height": 2, "width": 4}
        | TIMESTEP
        | PROMPT
        | PROMPT_MASK,
    ),
    "lumina2": in_diffusers(
        "Lumina2Transformer2DModel",
        {"in_channels": 4, "hidden_size": 64, "num_layers": 2, "num_refiner_layers": 1, "cap_feat_dim": 32}
        | {"num_attention_heads": 4, "num_kv_heads": 2, "multiple_of": 32, "axes_dim_rope": [4, 6, 6]},
        IMAGE | FRACTION | BOOLEAN_MASK,
    ),
    "mochi": in_diffusers("MochiTransformer3DModel", family_config("mochi"), VIDEO | BOOLEAN_MASK),
    "pixart": in_diffusers(
        "PixArtTransformer2DModel",
        HEADS | {"sample_size": 8, "cross_attention_dim": 64, "caption_channels": 32},
        IMAGE | PROMPT_MASK,
    ),
    "qwen_image": in_diffusers(
        "QwenImageTransformer2DModel",
        family_config("qwen_image"),
        {"hidden_states": {"shape": ["batch", 16, 16]}, "img_shapes": {"per_sample": [[[1, 4, 4]]]}}
        | FRACTION
        | PROMPT,
        ULYSSES,
        RING,
        TP,
    ),
    "sana": in_diffusers(
        "SanaTransformer2DModel",
        HEADS
        | {"in_channels": 4, "out_channels": 4, "sample_size": 8, "caption_channels": 32}
        | {"num_cross_attention_heads": 4, "cross_attention_head_dim": 16, "cross_attention_dim": 64},
        IMAGE | PROMPT_MASK,
    ),
    "sd3": stock("sd3", "diffusers:SD3Transformer2DModel"),
    "unet": stock("unet", "diffusers:UNet2DConditionModel"),
    "wan": in_diffusers(
        "WanTransformer3DModel",
        HEADS | {"in_channels": 4, "out_channels": 4, "text_dim": 32, "ffn_dim": 96, "rope_max_seq_len": 32},
        VIDEO,
        ULYSSES,
        RING,
    ),
    "z_image": ZooModel(
        {"in_channels": 4, "dim": 64, "n_layers": 2, "n_refiner_layers": 1, "n_heads": 4, "n_kv_heads": 4}
        | {"cap_feat_dim": 32, "axes_dims": [4, 6, 6], "axes_lens": [96, 16, 16]},
        {
            "image": {"shape": ["batch", 4, 1, 8, 8]},
            "prompt": PROMPT["encoder_hidden_states"],
            "prompt_mask": MASK,
        }
        | FRACTION,
        "diffusers:ZImageTransformer2DModel",
        call="call_with_lists",
    ),
    "bert": stock("bert", "transformers:BertModel"),
    "clip_text": in_transformers("CLIPTextModel", ENCODER | {"bos_token_id": 1, "eos_token_id": 5}),
    "convnext": in_transformers(
        "ConvNextModel", {"num_stages": 2, "hidden_sizes": [16, 32], "depths": [1, 1]}, PIXELS
    ),
    "deepseek_v3": decoder(
        "DeepseekV3",
        TP,
        EP,
        num_key_value_heads=4,
        first_k_dense_replace=1,
        n_routed_experts=4,
        num_experts_per_tok=2,
        n_group=2,
        topk_group=1,
        moe_intermediate_size=32,
        kv_lora_rank=16,
        q_lora_rank=32,
        qk_rope_head_dim=8,
        qk_nope_head_dim=8,
        v_head_dim=16,
    ),
    "gemma2": decoder("Gemma2", TP, head_dim=16, sliding_window=8),
    "gpt2": stock("gpt2", "transformers:GPT2LMHeadModel"),
    "gpt_oss": decoder("GptOss", EP, head_dim=16, sliding_window=8, **EXPERTS),
    "llama": decoder("Llama", TP, PP),
    "mistral": decoder("Mistral", TP, PP, sliding_window=8),
    "mixtral": decoder("Mixtral", TP, EP, PP, **EXPERTS),
    "modernbert": in_transformers("ModernBertModel", ENCODER | {"pad_token_id": 0}),
    "olmo2": decoder("Olmo2", TP, PP),
    "phi3": decoder("Phi3", TP, PP),
    "qwen2_moe": decoder("Qwen2Moe", TP, EP, **STOCK_MODELS["qwen2_moe"].settings),
    "qwen3": decoder("Qwen3", TP, PP, head_dim=16),
    "qwen3_moe": decoder("Qwen3Moe", TP, EP, moe_intermediate_size=32, **EXPERTS),
    "swin": in_transformers(
        "SwinModel",
        {
            "image_size": 16,
            "patch_size": 2,
            "embed_dim": 16,
            "depths": [2, 1],
            "num_heads": [2, 4],
            "window_size": 4,
        },
        PIXELS,
    ),
    "t5": stock("t5", "transformers:T5ForConditionalGeneration"),
    "vit": stock("vit", "transformers:ViTForImageClassification"),
}
