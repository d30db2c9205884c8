"""Cases of every built-in family, of a chosen size and with chosen tokens. They have no matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Case = dict[str, Any]


@dataclass(frozen=True)
class Size:
    blocks: int = 2
    heads: int = 4
    head_dim: int = 16
    # The width of the text encoder's output.
    text_channels: int = 32

    @property
    def width(self) -> int:
        return self.heads * self.head_dim


@dataclass(frozen=True)
class Tokens:
    """An image of `rows` by `columns`, and prompts padded to `text`. MiniMax-H3 has no padding."""

    rows: int
    columns: int
    text: int
    lengths: tuple[int, ...]

    @property
    def image(self) -> int:
        return self.rows * self.columns

    @property
    def dims(self) -> Case:
        return {"image": self.image, "text": {"size": self.text, "lengths": list(self.lengths)}}


SIZES = {
    "small": Size(),
    "deep": Size(blocks=24),
    "wide": Size(blocks=1, heads=8, head_dim=128, text_channels=3584),
    # As many text channels as QwenImage really has, on a small model.
    "wide_text": Size(text_channels=3584),
}
TOKENS = {
    "even": Tokens(4, 4, 8, (3, 8)),
    "uneven": Tokens(3, 5, 7, (2, 7)),
    # The second rank of a ring holds no image, and only padding of the first prompt.
    "one_pixel": Tokens(1, 1, 8, (3, 8)),
}


def qwen_image(size: Size, tokens: Tokens) -> Case:
    config = {
        "in_channels": 16,
        "out_channels": 4,
        "num_layers": size.blocks,
        "num_attention_heads": size.heads,
        "attention_head_dim": size.head_dim,
        "joint_attention_dim": size.text_channels,
        "axes_dims_rope": [size.head_dim // 2, size.head_dim // 4, size.head_dim // 4],
    }
    inputs = {
        "hidden_states": {"shape": ["batch", "image", 16]},
        "encoder_hidden_states": {"shape": ["batch", "text", size.text_channels]},
        "encoder_hidden_states_mask": {"shape": ["batch", "text"], "mask": "text"},
        "timestep": {"shape": ["batch"], "uniform": [0, 1]},
        "img_shapes": {"per_sample": [[[1, tokens.rows, tokens.columns]]]},
    }
    return {"model": {"family": "qwen_image", "config": config}, "dims": tokens.dims, "inputs": inputs}


def flux2(size: Size, tokens: Tokens) -> Case:
    config = {
        "in_channels": 16,
        "num_layers": (size.blocks + 1) // 2,
        "num_single_layers": (size.blocks + 1) // 2,
        "num_attention_heads": size.heads,
        "attention_head_dim": size.head_dim,
        "joint_attention_dim": size.text_channels,
        "axes_dims_rope": [size.head_dim // 4] * 4,
        "guidance_embeds": False,
    }
    inputs = {
        "hidden_states": {"shape": ["batch", "image", 16]},
        "encoder_hidden_states": {"shape": ["batch", "text", size.text_channels]},
        "timestep": {"shape": ["batch"], "uniform": [0, 1]},
        "img_ids": {"shape": ["image", 4], "grid": [1, tokens.rows, tokens.columns, 1]},
        "txt_ids": {"shape": ["text", 4], "grid": [1, 1, 1, tokens.text]},
        "joint_attention_kwargs.attention_mask": {
            "shape": ["batch", "text+image"],
            "mask": ["text", "image"],
        },
    }
    return {"model": {"family": "flux2", "config": config}, "dims": tokens.dims, "inputs": inputs}


def mochi(size: Size, tokens: Tokens) -> Case:
    config = {
        "num_attention_heads": size.heads,
        "attention_head_dim": size.head_dim,
        "num_layers": max(size.blocks, 2),  # The last block leaves the text as it is.
        "pooled_projection_dim": size.width // 2,
        "in_channels": 4,
        "text_embed_dim": size.text_channels,
        "time_embed_dim": 16,
    }
    inputs = {
        "hidden_states": {"shape": ["batch", 4, 1, 2 * tokens.rows, 2 * tokens.columns]},
        "encoder_hidden_states": {"shape": ["batch", "text", size.text_channels]},
        "encoder_attention_mask": {"shape": ["batch", "text"], "mask": "text"},
        "timestep": {"shape": ["batch"], "integers": [0, 1000]},
    }
    return {"model": {"family": "mochi", "config": config}, "dims": tokens.dims, "inputs": inputs}


def mochi_block(size: Size, tokens: Tokens) -> Case:
    config = {
        "dim": size.width,
        "num_attention_heads": size.heads,
        "attention_head_dim": size.head_dim,
        "pooled_projection_dim": size.width // 2,
    }
    table = {"shape": ["image", size.heads, size.head_dim // 2], "uniform": [-1, 1], "dtype": "float32"}
    inputs = {
        "hidden_states": {"shape": ["batch", "image", size.width]},
        "encoder_hidden_states": {"shape": ["batch", "text", size.width // 2]},
        "encoder_attention_mask": {"shape": ["batch", "text"], "mask": "text"},
        "temb": {"shape": ["batch", size.width]},
        "image_rotary_emb": {"list": [table, dict(table)]},
    }
    return {"model": {"family": "mochi_block", "config": config}, "dims": tokens.dims, "inputs": inputs}


def minimax_h3(size: Size, tokens: Tokens) -> Case:
    text, audio, video = tokens.text, 4, tokens.image
    total = text + audio + video
    config = {
        "num_attention_heads": size.heads,
        "attention_head_dim": size.head_dim,
        "hidden_size": size.width,
        "num_layers": size.blocks,
        "num_refiner_layers": 1,
        "ffn_dim": 2 * size.width,
        "in_channels": 4,
        "audio_in_channels": 16,
        "text_dim": size.text_channels,
        "freq_dim": 16,
        "time_embed_hidden_dim": 64,
        "time_embed_dim": 32,
        "rope_freq_dim": size.head_dim // 8,
    }
    inputs = {
        "hidden_states": {"shape": ["batch", video, 16]},
        "audio_hidden_states": {"shape": ["batch", audio, 16]},
        "encoder_hidden_states": {"shape": ["batch", text, size.text_channels]},
        "timestep": {"shape": [2], "uniform": [0, 1]},
        "timestep_indices": {"shape": [total], "integers": [0, 2]},
        "token_tags": {"shape": [total], "values": [1] * text + [2] * audio + [0] * video},
        "position_ids": {"shape": [total, 3], "grid": [1, 1, total], "dtype": "float32"},
        "text_indices": {"shape": [text], "values": list(range(text))},
        "audio_indices": {"shape": [audio], "values": list(range(text, text + audio))},
        "video_indices": {"shape": [video], "values": list(range(text + audio, total))},
    }
    return {"model": {"family": "minimax_h3", "config": config}, "dims": {}, "inputs": inputs}


FAMILIES: dict[str, Callable[[Size, Tokens], Case]] = {
    each.__name__: each for each in (qwen_image, flux2, mochi, mochi_block, minimax_h3)
}


def model_case(family: str, size: str = "small", tokens: str = "even") -> Case:
    return FAMILIES[family](SIZES[size], TOKENS[tokens])
