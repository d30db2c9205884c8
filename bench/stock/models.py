"""Small configs of the classes in `hooks.CLASSES`, and their inputs."""

from dataclasses import dataclass
from itertools import product
from typing import Any


@dataclass(frozen=True)
class StockModel:
    settings: dict[str, Any]
    inputs: dict[str, Any]

    @property
    def has_mask(self) -> bool:
        return any("mask" in name for name in self.inputs)


TEXT_DIM = {"size": 24, "lengths": [9, 20, 14]}
MASK = {"shape": ["batch", "text"], "mask": "text", "dtype": "int64"}
TOKENS = {"input_ids": {"shape": ["batch", "text"], "integers": [3, 128]}, "attention_mask": MASK}
PROMPT = {"encoder_hidden_states": {"shape": ["batch", "text", 32]}}
POOLED = {"pooled_projections": {"shape": ["batch", 32]}}
LATENTS = {"shape": ["batch", 4, 8, 8]}
TIMESTEP = {"timestep": {"shape": ["batch"], "integers": [0, 1000]}}

STACK = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER = STACK | {"vocab_size": 128, "num_key_value_heads": 2}
JOINT = {
    "num_layers": 2,
    "num_attention_heads": 4,
    "attention_head_dim": 16,
    "joint_attention_dim": 32,
    "pooled_projection_dim": 32,
}
CONVOLUTIONS = {"block_out_channels": [32, 64], "layers_per_block": 1, "norm_num_groups": 8}

STOCK_MODELS = {
    "flux": StockModel(
        JOINT | {"in_channels": 16, "num_single_layers": 2, "axes_dims_rope": [4, 6, 6]},
        {
            "hidden_states": {"shape": ["batch", 16, 16]},
            "timestep": {"shape": ["batch"], "uniform": [0, 1]},
            "img_ids": {"shape": [16, 3], "grid": [1, 4, 4]},
            "txt_ids": {"shape": ["text", 3], "fill": 0},
            **PROMPT,
            **POOLED,
        },
    ),
    "sd3": StockModel(
        JOINT | {"sample_size": 8, "in_channels": 4, "caption_projection_dim": 64, "pos_embed_max_size": 8},
        {"hidden_states": LATENTS, **TIMESTEP, **PROMPT, **POOLED},
    ),
    "unet": StockModel(
        {
            **CONVOLUTIONS,
            "down_block_types": ["CrossAttnDownBlock2D", "DownBlock2D"],
            "up_block_types": ["UpBlock2D", "CrossAttnUpBlock2D"],
            "cross_attention_dim": 32,
        },
        {"sample": LATENTS, "encoder_attention_mask": MASK, **TIMESTEP, **PROMPT},
    ),
    "vae_decoder": StockModel(
        CONVOLUTIONS | {"in_channels": 4, "up_block_types": ["UpDecoderBlock2D"] * 2},
        {"sample": LATENTS},
    ),
    "llama": StockModel(DECODER, TOKENS),
    "qwen2_moe": StockModel(
        {
            **DECODER,
            "num_experts": 8,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 32,
            "shared_expert_intermediate_size": 64,
        },
        TOKENS,
    ),
    "gpt2": StockModel(
        {"vocab_size": 128, "n_embd": 64, "n_layer": 2, "n_head": 4, "bos_token_id": 1, "eos_token_id": 2},
        TOKENS,
    ),
    "bert": StockModel(STACK | {"vocab_size": 128}, TOKENS),
    "t5": StockModel(
        {"vocab_size": 128, "d_model": 64, "d_kv": 16, "d_ff": 128, "num_layers": 2, "num_heads": 4},
        TOKENS | {"decoder_input_ids": {"shape": ["batch", 10], "integers": [3, 128]}},
    ),
    "vit": StockModel(
        STACK | {"image_size": 16, "patch_size": 4, "num_labels": 10},
        {"pixel_values": {"shape": ["batch", 3, 16, 16]}},
    ),
}
# By case name: the model and the seed.
STOCK_CASES = {f"stock-{name}-{seed}": (name, seed) for name, seed in product(STOCK_MODELS, (0, 1))}
