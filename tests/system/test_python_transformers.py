"""Pretrained language models from the hub, through transformers and with their own weights."""

import h5py
import numpy as np
import pytest
import torch
from conftest import example_case
from python_cases import share_compared

SMOLLM2 = example_case("smollm2")
# GPT-2 has no plan of its own, and keeps its linears' weights transposed.
GPT2_PLAN = {"transformer.h.*.mlp.c_fc": "colwise", "transformer.h.*.mlp.c_proj": "rowwise"}
GPT2 = SMOLLM2 | {
    "model": SMOLLM2["model"] | {"config": {"pretrained_model_name_or_path": "distilbert/distilgpt2"}},
    "matrix": {
        "batch": [1, 2],
        "padding": ["keep", "trim"],
        "layout": [{}, {"tp": 2, "options": {"plan": GPT2_PLAN}}],
        "exclude": [{"batch": 1, "layout": {"tp": "*"}}],
    },
}


@pytest.fixture(scope="module")
def gpt2(run_case):
    return run_case(GPT2)


@pytest.fixture(scope="module")
def smollm2(run_case):
    from transformers import AutoConfig

    try:
        AutoConfig.from_pretrained(**SMOLLM2["model"]["config"])
    except OSError as error:
        # Not every mirror of the hub has it. GPT-2 is never skipped.
        pytest.skip(f"the hub does not serve SmolLM2: {error}")
    return run_case(SMOLLM2, "--only", "*tp=3")


def test_batches_padding_and_tensor_parallelism_agree(gpt2):
    assert len(gpt2.combinations) == 6
    for combination in gpt2.combinations:
        assert share_compared(combination) >= 0.95, (combination["id"], combination["uncompared"])


def test_the_stored_logits_are_those_of_the_pretrained_model(gpt2):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(**GPT2["model"]["config"]).float()
    combination = gpt2.one(layout=GPT2["matrix"]["layout"][1], padding="trim")
    with h5py.File(gpt2.folder / combination["activations"]) as file, torch.no_grad():
        ids = torch.from_numpy(file["samples/0/inputs/input_ids"][:, :5])
        np.testing.assert_allclose(file["samples/0/taps/output"][:, :5], model(ids).logits, atol=1e-3)


def test_a_models_own_plan_places_its_linears(smollm2):
    assert len(smollm2.combinations) == 2
    for combination in smollm2.combinations:
        assert share_compared(combination) >= 0.95, (combination["id"], combination["uncompared"])
    inferred = smollm2.one(padding="keep")["inferred"]
    assert "model.layers.0.mlp.act_fn" in inferred["tp: split on axis 2"]
    assert not any(tap.endswith("_proj") for taps in inferred.values() for tap in taps)
