"""Generates a random config, dims and inputs for each built-in family: small, and mostly of odd sizes."""

from dataclasses import dataclass
from random import Random
from typing import Any


@dataclass(frozen=True)
class Sizes:
    """The sizes to generate a model for.

    `image` may also be a video, as [frames, rows, columns] of tokens.
    """

    heads: int
    image: tuple[int, int, int]
    text: int
    lengths: list[int]
    holes: bool

    @property
    def image_tokens(self):
        frames, rows, columns = self.image
        return frames * rows * columns

    @property
    def dims(self):
        return {"image": self.image_tokens, "text": {"size": self.text, "lengths": self.lengths}}


def tensor(*shape, **generator) -> dict[str, Any]:
    return {"shape": list(shape), **generator}


def mask_rows(rng: Random, sizes: Sizes):
    """For each length, false on the padding and, with `holes`, on some real tokens too."""
    return [
        [position < length and not (sizes.holes and rng.random() < 0.4) for position in range(sizes.text)]
        for length in sizes.lengths
    ]


def text_mask(rng: Random, sizes: Sizes):
    return tensor(
        "batch", "text", dtype="bool", per_sample=[{"values": row} for row in mask_rows(rng, sizes)]
    )


def even_sizes(rng: Random, count: int):
    return [rng.choice([2, 4, 6]) for _ in range(count)]


def qwen_image(rng: Random, sizes: Sizes):
    rotary, channels, text_channels = even_sizes(rng, 3), rng.randint(3, 9), rng.randint(5, 19)
    config = {
        "patch_size": rng.randint(1, 2),
        "in_channels": channels,
        "out_channels": rng.randint(3, 6),
        "num_layers": rng.randint(1, 2),
        "attention_head_dim": sum(rotary),
        "num_attention_heads": sizes.heads,
        "joint_attention_dim": text_channels,
        "axes_dims_rope": rotary,
    }
    inputs = {
        "hidden_states": tensor("batch", "image", channels),
        "encoder_hidden_states": tensor("batch", "text", text_channels),
        "encoder_hidden_states_mask": text_mask(rng, sizes),
        "timestep": tensor("batch", uniform=[0, 1]),
        "img_shapes": {"per_sample": [[list(sizes.image)]]},
    }
    return config, sizes.dims, inputs


def flux2(rng: Random, sizes: Sizes):
    rotary, channels, text_channels = (
        even_sizes(rng, rng.randint(2, 4)),
        rng.randint(3, 9),
        rng.randint(5, 19),
    )
    guided = rng.random() < 0.5
    config = {
        "in_channels": channels,
        "num_layers": rng.randint(1, 2),
        "num_single_layers": rng.randint(1, 2),
        "attention_head_dim": sum(rotary),
        "num_attention_heads": sizes.heads,
        "joint_attention_dim": text_channels,
        "timestep_guidance_channels": rng.randint(8, 33),
        "mlp_ratio": rng.choice([0.7, 1.3, 3.0]),
        "axes_dims_rope": rotary,
        "guidance_embeds": guided,
    }

    def ids(dim):
        return tensor(*rng.choice([[], ["batch"]]), dim, len(rotary), integers=[0, 50])

    rows = [row + [True] * sizes.image_tokens for row in mask_rows(rng, sizes)]
    inputs = {
        "hidden_states": tensor("batch", "image", channels),
        "encoder_hidden_states": tensor("batch", "text", text_channels),
        "timestep": tensor("batch", uniform=[0, 1]),
        "guidance": tensor("batch", uniform=[1, 5]) if guided else None,
        "img_ids": ids("image"),
        "txt_ids": ids("text"),
        "joint_attention_kwargs.attention_mask": tensor(
            "batch", "text+image", dtype="bool", per_sample=[{"values": row} for row in rows]
        ),
    }
    return config, sizes.dims, inputs


def mochi(rng: Random, sizes: Sizes):
    patch, channels, text_channels = rng.randint(1, 3), rng.randint(2, 5), 8 * rng.randint(1, 3)
    frames, rows, columns = sizes.image
    config = {
        "patch_size": patch,
        "num_attention_heads": sizes.heads,
        "attention_head_dim": 2 * rng.randint(3, 8),
        "num_layers": rng.randint(1, 3),
        "pooled_projection_dim": rng.randint(7, 21),
        "in_channels": channels,
        "out_channels": rng.randint(3, 6),
        "text_embed_dim": text_channels,
        "time_embed_dim": rng.randint(4, 17),
    }
    inputs = {
        "hidden_states": tensor("batch", channels, frames, rows * patch, columns * patch),
        "encoder_hidden_states": tensor("batch", "text", text_channels),
        "encoder_attention_mask": text_mask(rng, sizes),
        "timestep": tensor("batch", integers=[0, 1000]),
    }
    return config, sizes.dims, inputs


def mochi_block(rng: Random, sizes: Sizes):
    pairs, text_width = rng.randint(3, 8), rng.randint(7, 21)
    width = 2 * pairs * sizes.heads
    config = {
        "dim": width,
        "num_attention_heads": sizes.heads,
        "attention_head_dim": 2 * pairs,
        "pooled_projection_dim": text_width,
        "context_pre_only": rng.random() < 0.3,
    }
    tables = [tensor("image", sizes.heads, pairs, uniform=[-1, 1], dtype="float32") for _ in range(2)]
    inputs = {
        "hidden_states": tensor("batch", "image", width),
        "encoder_hidden_states": tensor("batch", "text", text_width),
        "encoder_attention_mask": text_mask(rng, sizes),
        "temb": tensor("batch", width),
        "image_rotary_emb": rng.choice([None, {"list": tables}]),
    }
    return config, sizes.dims, inputs


def minimax_h3(rng: Random, sizes: Sizes):
    """MiniMax-H3 has no mask, so its streams are not padded. `holes` shuffles them through the sequence."""
    frequencies, timesteps, audio = rng.randint(1, 2), rng.randint(1, 3), rng.randint(1, sizes.text)
    patch = [rng.randint(1, 2) for _ in range(3)]
    config = {
        "num_attention_heads": sizes.heads,
        "attention_head_dim": 6 * frequencies + rng.randint(0, 5),
        "hidden_size": rng.randint(11, 37),
        "num_layers": rng.randint(1, 2),
        "num_refiner_layers": rng.randint(0, 2),
        "ffn_dim": rng.randint(5, 41),
        "in_channels": rng.randint(3, 5),
        "audio_in_channels": rng.randint(4, 9),
        "patch_size": patch,
        "text_dim": rng.randint(5, 19),
        "freq_dim": rng.randint(4, 17),
        "time_embed_hidden_dim": rng.randint(9, 25),
        "time_embed_dim": rng.randint(9, 25),
        "rope_freq_dim": frequencies,
    }
    tags = [1] * sizes.text + [2] * audio + [0] * sizes.image_tokens
    if sizes.holes:
        rng.shuffle(tags)

    def rows_of(modality):
        rows = [row for row, tag in enumerate(tags) if tag == modality]
        return tensor(len(rows), values=rng.sample(rows, len(rows)) if sizes.holes else rows)

    inputs = {
        "hidden_states": tensor("batch", "image", config["in_channels"] * patch[0] * patch[1] * patch[2]),
        "audio_hidden_states": tensor("batch", audio, config["audio_in_channels"]),
        "encoder_hidden_states": tensor("batch", "text", config["text_dim"]),
        "timestep": tensor(timesteps, uniform=[0, 1]),
        "timestep_indices": tensor(len(tags), integers=[0, timesteps]),
        "token_tags": tensor(len(tags), values=tags),
        "position_ids": tensor(len(tags), 3, uniform=[0, 30], dtype="float32"),
        "video_indices": rows_of(0),
        "text_indices": rows_of(1),
        "audio_indices": rows_of(2),
    }
    return config, {"image": sizes.image_tokens, "text": sizes.text}, inputs


FAMILIES = {draw.__name__: draw for draw in (qwen_image, flux2, mochi, mochi_block, minimax_h3)}
