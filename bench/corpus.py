"""The planted faults: the layouts in which each acts, and the module at which it must first diverge.

The modules are derived from each fault's code and the family's module order, not from lockstep's output.
`case_for(FAULTS["heads_permuted"], "flux2")` returns a case that shows one fault.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from bench.small_models import FAMILIES, Case, model_case

Layout = dict[str, Any]
# By family. A family that is left out has nothing for the fault to act on.
Modules = Mapping[str, str]


def in_families(*modules: str | None) -> Modules:
    """Takes one module each for qwen_image, flux2, mochi, mochi_block and minimax_h3."""
    return {family: module for family, module in zip(FAMILIES, modules, strict=True) if module}


def without(modules: Modules, *families: str) -> Modules:
    return {family: module for family, module in modules.items() if family not in families}


BLOCK = "transformer_blocks.0."
REFINER = "token_refiner.refiner_blocks.0."

# An attention's result is not a module's output, so a fault shows at the next linear, which is also the first
# row-split one. Flux2 projects the text first, and MiniMax-H3's text refiner attends first.
AFTER_ATTENTION = in_families(
    BLOCK + "attn.to_out.0",
    BLOCK + "attn.to_add_out",
    BLOCK + "attn1.to_out.0",
    "attn1.to_out.0",
    REFINER + "attn.to_out.0",
)
# Mochi pools its prompt with an attention of one query, on every rank alike.
AFTER_ANY_KERNEL = {**AFTER_ATTENTION, "mochi": "time_embed.pooler.to_out"}
# MiniMax-H3 has no mask, its refiner no positions, and its blocks one stream.
AFTER_JOINT_ATTENTION = without(AFTER_ATTENTION, "minimax_h3")
AFTER_ANY_MASK = without(AFTER_ANY_KERNEL, "minimax_h3")
AFTER_ROTARY = {**AFTER_ATTENTION, "minimax_h3": BLOCK + "attn.to_out.0"}
# The last token is the image's in [text, image], and the text's in Mochi's [video, text].
AFTER_LAST_TOKEN = {
    **AFTER_ATTENTION,
    "flux2": BLOCK + "attn.to_out.0",
    "mochi": BLOCK + "attn1.to_add_out",
    "mochi_block": "attn1.to_add_out",
}
BIASED_ROW_LINEAR = without(AFTER_ATTENTION, "flux2", "minimax_h3")
FIRST_NORM = in_families("txt_norm", BLOCK + "norm1", BLOCK + "norm1.norm", "norm1.norm", REFINER + "norm1")
FIRST_HEAD_NORM = in_families(
    BLOCK + "attn.norm_q",
    BLOCK + "attn.norm_q",
    BLOCK + "attn1.norm_q",
    "attn1.norm_q",
    REFINER + "attn.norm_q",
)
FIRST_PACKED_LINEAR = in_families(
    None, BLOCK + "ff.linear_in", BLOCK + "ff.net.0.proj", "ff.net.0.proj", REFINER + "ff.net.0.proj"
)
TEXT_PROJECTION = in_families(
    "txt_in", "context_embedder", "time_embed.caption_proj", None, "context_embedder"
)
FIRST_ON_RAW_TEXT = {**TEXT_PROJECTION, "mochi": "time_embed.pooler.to_kv"}
# MiniMax-H3's samples share their timesteps, and a lone block is given their embedding.
TIME_EMBEDDER = in_families(
    "time_text_embed.timestep_embedder.linear_1",
    "time_guidance_embed.timestep_embedder.linear_1",
    "time_embed.timestep_embedder.linear_1",
    None,
    None,
)
FIRST_LINEAR = {
    **TIME_EMBEDDER,
    "qwen_image": "img_in",
    "mochi_block": "norm1.linear",
    "minimax_h3": "proj_in",
}

ANY: tuple[Layout, ...] = ({}, {"ring": 2})
TP: tuple[Layout, ...] = ({"tp": 2}, {"tp": 4, "tp_sequence": True})
ULYSSES: tuple[Layout, ...] = ({"ulysses": 2}, {"ulysses": 4})
RING: tuple[Layout, ...] = ({"ring": 2}, {"ring": 3})
SP: tuple[Layout, ...] = ({"sp": 2}, {"sp": 3})
SPLIT_TOKENS: tuple[Layout, ...] = ({"ulysses": 2}, {"ring": 3})


@dataclass(frozen=True)
class Fault:
    name: str
    # Layouts in which the fault acts at a batch of 2, the simplest first.
    layouts: tuple[Layout, ...]
    modules: Modules
    # The keys of small_models.TOKENS and SIZES that the fault needs.
    tokens: str = "even"
    size: str = "small"
    # A precision fault acts in half precision alone.
    kind: Literal["logic", "precision"] = "logic"
    # The fault changes values by 1% or less.
    subtle: bool = False

    @property
    def patch(self) -> str:
        return f"fault.{self.name}"

    @property
    def dtypes(self) -> list[str]:
        return ["float32"] * (self.kind == "logic") + ["bfloat16", "float16"]


FAULTS = {
    fault.name: fault
    for fault in (
        Fault("mask_not_interleaved", ULYSSES, AFTER_JOINT_ATTENTION),
        Fault("padding_attended", ANY, AFTER_ANY_MASK),
        Fault("first_sample_mask", ANY, AFTER_ANY_MASK),
        Fault("sample_leak", ANY, AFTER_ANY_KERNEL),
        Fault("stale_last_token", ANY, AFTER_LAST_TOKEN),
        Fault("softmax_scale", ANY, AFTER_ANY_KERNEL, subtle=True),
        Fault("positions_restart", SPLIT_TOKENS, AFTER_ROTARY),
        Fault("positions_striped", ULYSSES, AFTER_ROTARY),
        Fault("text_counted_per_rank", SPLIT_TOKENS, AFTER_JOINT_ATTENTION),
        Fault("keys_not_gathered", SP, AFTER_ATTENTION),
        Fault("heads_permuted", ULYSSES, AFTER_ATTENTION),
        Fault("token_shards_permuted", SPLIT_TOKENS, AFTER_ATTENTION),
        Fault("remainder_dropped", SPLIT_TOKENS, AFTER_ATTENTION, tokens="uneven"),
        Fault("ring_unweighted", RING, AFTER_ATTENTION),
        Fault("ring_masked_block_weighted", RING, AFTER_JOINT_ATTENTION, tokens="one_pixel"),
        Fault("ring_mask_not_rotated", RING, AFTER_JOINT_ATTENTION),
        Fault("ring_block_skipped", RING, AFTER_ATTENTION),
        Fault("bias_on_every_rank", TP, BIASED_ROW_LINEAR),
        Fault("missing_all_reduce", TP, AFTER_ATTENTION),
        Fault("doubled_all_reduce", TP, AFTER_ATTENTION),
        Fault("packed_split_contiguous", TP, FIRST_PACKED_LINEAR),
        Fault("ranks_permuted", TP, TEXT_PROJECTION),
        Fault("replica_drift", TP, FIRST_LINEAR, subtle=True),
        Fault("first_sample_timestep", ANY, TIME_EMBEDDER),
        Fault("samples_swapped", ANY, AFTER_ATTENTION),
        Fault("linear_scale", ANY, AFTER_ATTENTION, subtle=True),
        # The error is in every linear and grows with the sum's length. This is the first with thousands of
        # terms.
        Fault("half_accumulator", ANY, FIRST_ON_RAW_TEXT, size="wide_text", kind="precision", subtle=True),
        Fault("norm_over_shard", TP, FIRST_NORM),
        Fault("norm_epsilon", ANY, FIRST_NORM, subtle=True),
        Fault("head_norm_epsilon", ANY, FIRST_HEAD_NORM, subtle=True),
    )
}


def case_for(fault: Fault, family: str, **matrix: Any) -> Case:
    """One combination in which `fault` first shows at `fault.modules[family]`; `matrix` replaces its axes."""
    axes = {"dtype": fault.dtypes[0], "batch": 2, "patch": fault.patch, "layout": fault.layouts[0]}
    return model_case(family, fault.size, fault.tokens) | {"matrix": axes | matrix}
