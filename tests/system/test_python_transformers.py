"""A pretrained language model from the hub, through transformers and with its own weights."""

import h5py
import numpy as np
import pytest
import torch
from conftest import example_case
from python_cases import run_together, share_compared

SMOLLM2 = example_case("smollm2")
# GPT-2 has no plan of its own, and keeps its linears' weights transposed.
GPT2_PLAN = {"transformer.h.*.mlp.c_fc": "colwise", "transformer.h.*.mlp.c_proj": "rowwise"}
GPT2 = SMOLLM2 | {
    "model": SMOLLM2["model"] | {"config": {"pretrained_model_name_or_path": "distilbert/distilgpt2"}},
    "matrix": {"batch": 2, "padding": "trim", "layout": {"tp": 2, "options": {"plan": GPT2_PLAN}}},
}


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    return run_together(run_case, tmp_path_factory, {"smollm2": SMOLLM2, "gpt2": GPT2})


def test_batches_padding_and_tensor_parallelism_agree(run):
    assert len(run.combinations) == 7
    for combination in run.combinations:
        assert share_compared(combination) >= 0.95, (combination["id"], combination["uncompared"])


def test_the_models_own_plan_places_its_linears(run):
    inferred = run.one(case="smollm2", layout={"tp": 3}, padding="keep")["inferred"]
    assert "model.layers.0.mlp.act_fn" in inferred["tp: split on axis 2"]
    assert not any(tap.endswith("_proj") for taps in inferred.values() for tap in taps)


def test_the_stored_logits_are_those_of_the_pretrained_model(run):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(**SMOLLM2["model"]["config"]).float()
    combination = run.one(case="smollm2", layout={"tp": 3}, padding="trim")
    with h5py.File(run.folder / combination["activations"]) as file, torch.no_grad():
        ids = torch.from_numpy(file["samples/0/inputs/input_ids"][:, :5])
        np.testing.assert_allclose(file["samples/0/taps/output"][:, :5], model(ids).logits, atol=1e-3)
