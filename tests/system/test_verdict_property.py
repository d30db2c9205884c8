"""Drawn models get the right verdict: a correct rewrite passes, and a fault diverges where it was planted.

`LOCKSTEP_PROPERTY_SEED` and `LOCKSTEP_PROPERTY_MODELS` choose another draw.
"""

import os
import random
from dataclasses import dataclass

import pytest
from python_cases import MODELS, first_tap, run_together, share_compared

SEED = int(os.environ.get("LOCKSTEP_PROPERTY_SEED", "0"))
COUNT = int(os.environ.get("LOCKSTEP_PROPERTY_MODELS", "36"))

# By structure: the part of the result that a fault in the last step changes.
LAST_TAP = {
    "tensor": "output",
    "tuple": "output[1]",
    "dict": "output[1]",
    "dataclass": "output[1]",
    "numpy": "output[values]",
    "list_by_sample": "output",
    "cache": "output[cache.values]",
    "squeezed": "output",
    "shifted": "output",
    "guidance": "output",
    "loss": "output[0]",
    "constant_side": "output[0]",
}
INGREDIENTS = {
    "structure": list(LAST_TAP),
    "outlier": ["none", "channel", "mask_constant"],
    "padding": ["none", "right", "left"],
    "tie": ["none", "argmax", "routing", "frames", "coarse_quantiser", "fine_quantiser"],
    "precision": ["float32", "bfloat16", "fault_in_bfloat16_only"],
    "site": ["attention.out", "up", "down", "head", "last_step", "last_step", "last_step"],
    "batch": [2, 3],
    "trims": [False, True],
}


@dataclass(frozen=True)
class Drawn:
    seed: int
    structure: str
    outlier: str
    padding: str
    tie: str
    precision: str
    site: str
    batch: int
    trims: bool

    @property
    def name(self):
        return f"{self.seed}-{self.structure}-{self.outlier}-{self.padding}-{self.tie}-{self.precision}"

    @property
    def half_only(self):
        return self.precision == "fault_in_bfloat16_only"

    @property
    def faulty_tap(self):
        return LAST_TAP[self.structure] if self.site == "last_step" else self.site

    def fault(self):
        """Draws among the faults that are sure to change `faulty_tap` by more than rounding does."""
        kinds = ["scale", "leak", "shifted_tokens", "one_token"]
        if self.site == "last_step":
            if self.structure == "loss":
                kinds = ["scale"]
            elif self.tie == "argmax":
                kinds = ["shifted_tokens", "lost_token"]
            else:
                kinds.append("lost_token")
        # The twin finds an error below bfloat16's rounding, unless float32 lacks it.
        size = 0.3 if self.half_only else 0.01
        kind = random.Random(self.seed).choice(kinds)
        return {"site": self.site, "kind": kind, "size": size, "half_only": self.half_only}

    def case(self):
        config = {key: getattr(self, key) for key in ("structure", "outlier", "padding", "tie")}
        is_padded = self.padding != "none"
        file = MODELS / "ingredients.py"
        return {
            "model": {"python": f"{file}:Model", "config": config | {"fault": self.fault()}},
            # Enough tokens for some choices to be near ties.
            "dims": {"tokens": {"size": 48, "lengths": [21, 40, 33]} if is_padded else 48},
            "inputs": {
                "x": {"shape": ["batch", "tokens", 32]},
                "real": {"shape": ["batch", "tokens"]}
                | ({"mask": "tokens"} if is_padded else {"fill": True}),
            },
            "samples": 3,
            "patches": {name: {"python": f"{file}:{name}"} for name in ("rewrite", "plant_fault")},
            "matrix": {
                "seed": self.seed,
                "dtype": "float32" if self.precision == "float32" else "bfloat16",
                "batch": self.batch,
                "padding": "trim" if is_padded and self.trims else "keep",
                "patch": ["rewrite", "plant_fault"],
            },
        }


def draw(seed, count):
    """Deals each ingredient from shuffled decks, so that a draw as large as a deck has all its entries."""
    generator = random.Random(seed)
    dealt = {key: [] for key in INGREDIENTS}
    for key, deck in INGREDIENTS.items():
        while len(dealt[key]) < count:
            dealt[key] += generator.sample(deck, len(deck))
    return [Drawn(1000 * seed + index, **{key: dealt[key][index] for key in dealt}) for index in range(count)]


DRAWN = draw(SEED, COUNT)
each_model = pytest.mark.parametrize("drawn", DRAWN, ids=lambda drawn: drawn.name)


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    return run_together(run_case, tmp_path_factory, {drawn.name: drawn.case() for drawn in DRAWN})


@each_model
def test_a_correct_rewrite_passes_with_every_tap_compared(run, drawn):
    combination = run.one(case=drawn.name, patch="rewrite")
    assert share_compared(combination) == 1, (combination["uncompared"], combination["rerun"])
    expected = ["padded positions"] * (drawn.padding != "none")
    expected += ["leaks between samples in values of the whole batch (output[0])"] * (
        drawn.structure == "loss"
    )
    assert combination["basis"]["left_out"] == expected


@each_model
def test_a_fault_diverges_where_it_was_planted(run, drawn):
    combination = run.one(case=drawn.name, patch="plant_fault")
    found = (first_tap(combination), combination["first_divergence"]["kind"])
    assert found == (drawn.faulty_tap, "precision" if drawn.half_only else "logic"), combination["rerun"]


def test_the_rewrite_flips_choices(run):
    """Otherwise the models with ties would test nothing. A quantiser's flips may pass as noise, uncounted."""
    flipped = {each.tie for each in DRAWN if run.one(case=each.name, patch="rewrite")["basis"]["flipped"]}
    assert flipped >= {"argmax", "routing", "frames"}
