"""Every family passes under every layout, whatever its sizes: a seeded property test, in one launch.

`LOCKSTEP_TEST_SEED` draws other cases, and `LOCKSTEP_TEST_DRAWS` more of them for each family.
"""

import itertools
import math
import os
from random import Random

import pytest
from conftest import write_case
from drawn_models import FAMILIES, Sizes

SEED = int(os.environ.get("LOCKSTEP_TEST_SEED", "0"))
DRAWS = int(os.environ.get("LOCKSTEP_TEST_DRAWS", "3"))
MAX_RANKS = 8
AXES = ("dp", "ring", "ulysses", "sp", "tp")
MASKED_FAMILIES = [family for family in FAMILIES if family != "minimax_h3"]

# The text's input projection, then column-split, packed and row-split linears.
DENSE = {
    "qwen_image": ["txt_in", "*.to_k", "*.img_mlp.net.0.proj", "*.to_add_out"],
    "flux2": ["context_embedder", "*.ff.linear_in", "*.to_qkv_mlp_proj", "*.attn.to_out", "*.to_add_out"],
    "mochi": ["time_embed.caption_proj", "*.add_v_proj", "*.ff.net.0.proj", "*.to_out.0"],
    "mochi_block": ["attn1.to_q", "ff.net.*"],
    "minimax_h3": ["context_embedder", "*.to_v", "*.ff.net.0.proj", "*.to_out.0"],
}


def all_layouts():
    for degrees in itertools.product(range(1, MAX_RANKS + 1), repeat=len(AXES)):
        layout = {axis: degree for axis, degree in zip(AXES, degrees, strict=True) if degree > 1}
        if 1 < math.prod(degrees) <= MAX_RANKS and not {"ring", "sp"} <= layout.keys():
            yield layout
            if "tp" in layout:
                yield layout | {"tp_sequence": True}


LAYOUTS = list(all_layouts())


def case_of(family, presets, matrix, samples):
    """`presets` maps each name to a model from drawn_models.py."""
    sections = {
        name: {"model": {"config": config}, "dims": dims, "inputs": inputs}
        for name, (config, dims, inputs) in presets.items()
    }
    base = sections.pop("default")
    case = base | {"samples": samples, "matrix": matrix | {"preset": list(presets)}}
    case["model"]["family"] = family
    if sections:
        case["presets"] = sections
    if "dense" in matrix.get("patch", []):
        case["patches"] = {"dense": {"dense": DENSE[family]}}
    return case


def draw_sizes(rng, heads):
    text = rng.randint(1, 11)
    image = (rng.randint(1, 2), rng.randint(1, 3), rng.randint(1, 5))
    lengths = [rng.randint(0, text) for _ in range(rng.randint(2, 3))]
    # A text output with no real token in any sample would rightly be an error.
    lengths[0] = max(lengths[0], 1)
    return Sizes(heads, image, text, lengths, holes=rng.random() < 0.5)


def drawn_case(family, index):
    rng = Random(f"{SEED} {family} {index}")
    patch = ["dense", "fused_qkv", "none", "math_attention"][index % 4]
    heads = rng.choice([4, 6, 8, 5, 7] if index > 2 else [4, 6, 8])
    fitting = [
        layout
        for layout in LAYOUTS
        if heads % (layout.get("tp", 1) * layout.get("ulysses", 1)) == 0
        and (patch != "dense" or "tp" in layout)
    ]
    layouts = rng.sample(fitting, min(3, len(fitting)))
    batch = max(layout.get("dp", 1) for layout in layouts) + rng.randint(0, 1)
    presets = {name: FAMILIES[family](rng, draw_sizes(rng, heads)) for name in ("default", "other")}
    matrix = {
        "seed": rng.randrange(1000),
        "dtype": ["float32", "bfloat16", "float16"][index % 3],
        "batch": batch,
        "padding": rng.choice(["keep", "trim"]) if family in MASKED_FAMILIES else "keep",
        "patch": [patch],
        "layout": layouts,
    }
    return case_of(family, presets, matrix, samples=batch + rng.randint(0, 1))


def edge_case(family):
    """Batches of three and of one, so that under `dp` a rank is left without a sample.

    Two image tokens leave every rank after the second only text. On four ranks that is all padding for the
    first sample, so a ring meets a block with no key to attend to; on eight, some ranks get no token at all.
    Trimming leaves the last batch no text.
    """
    rng = Random(family)
    sizes = Sizes(heads=8, image=(1, 1, 2), text=7, lengths=[2, 7, 5, 0], holes=True)
    layouts = [
        {"dp": 2},
        {"tp": 8},
        {"tp": 4, "tp_sequence": True},
        {"sp": 3},
        {"ulysses": 8},
        {"ring": 4},
        {"ring": 8},
        {"dp": 2, "ulysses": 2, "sp": 2},
        {"ring": 2, "ulysses": 2, "tp": 2, "tp_sequence": True},
    ]
    padding = ["keep", "trim"] if family in MASKED_FAMILIES else ["keep"]
    matrix = {"batch": 3, "padding": padding, "layout": layouts}
    return case_of(family, {"default": FAMILIES[family](rng, sizes)}, matrix, samples=4)


def faulty_case(family):
    sizes = Sizes(heads=2, image=(1, 3, 3), text=7, lengths=[2, 6], holes=False)
    matrix = {"patch": ["fault.mask_not_interleaved"], "layout": [{"ulysses": 2}]}
    return case_of(family, {"default": FAMILIES[family](Random(family), sizes)}, matrix, samples=2)


CORRECT = {f"{family}-edges": edge_case(family) for family in FAMILIES} | {
    f"{family}-{index}": drawn_case(family, index) for family in FAMILIES for index in range(DRAWS)
}
FAULTY = {f"{family}-faulty": faulty_case(family) for family in MASKED_FAMILIES}


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawn")
    for name, case in (CORRECT | FAULTY).items():
        write_case(folder, case, name)
    return run_case(folder)


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_model_passes_with_every_tap_compared(run, name):
    for combination in run.select(case=name):
        assert combination["status"] == "pass", (combination["reason"], combination["rerun"])
        taps = combination["taps"]
        assert taps["compared"] > 20
        assert taps["unaligned"] == taps["missing"] == taps["inconclusive"] == 0, combination


@pytest.mark.parametrize(
    ("family", "tap"),
    [
        ("qwen_image", "transformer_blocks.0.attn.to_out.0"),
        ("flux2", "transformer_blocks.0.attn.to_add_out"),
        ("mochi", "transformer_blocks.0.attn1.to_out.0"),
        ("mochi_block", "attn1.to_out.0"),
    ],
)
def test_a_mask_that_is_not_interleaved_diverges_right_after_the_first_attention(run, family, tap):
    combination = run.one(case=f"{family}-faulty")
    assert combination["status"] == "diverged"
    assert combination["first_divergence"]["tap"] == tap
