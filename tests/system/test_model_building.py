"""How the worker builds a class of transformers, and words a forward's signature. No rank is launched."""

import json

import pytest
import torch
from conftest import ROOT

TINY = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = TINY | {"vocab_size": 20}


@pytest.fixture
def worker(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "python")
    from lockstep.worker import failure, forward_signature, transformers_config

    return failure, forward_signature, transformers_config


@pytest.fixture
def build(worker):
    import transformers

    def build(name, stored=None, **given):
        model_class = getattr(transformers, name)
        assert worker[2].takes_config_object(model_class, given)
        return worker[2].build_from_settings(model_class, stored or {}, given)

    return build


def test_a_class_takes_its_settings_and_its_own_arguments(build):
    model = build("BertModel", **TEXT, add_pooling_layer=False, attn_implementation="eager")
    assert (model.embeddings.word_embeddings.weight.shape, model.pooler) == ((20, 16), None)
    assert model.config._attn_implementation == "eager"


def test_the_case_overrides_a_stored_config_key_by_key(build):
    vision = TINY | {"image_size": 8, "patch_size": 4}
    saved = build("CLIPModel", text_config=TEXT, vision_config=vision).config
    saved.dtype = saved.text_config.dtype = torch.bfloat16
    model = build("AutoModel", json.loads(saved.to_json_string()), text_config={"num_hidden_layers": 2})
    assert (type(model).__name__, len(model.text_model.encoder.layers)) == ("CLIPModel", 2)
    assert model.text_model.embeddings.token_embedding.weight.shape == (20, 16)
    assert {each.dtype for each in model.parameters()} == {torch.float32}


def test_keys_that_are_no_fields_of_the_config_may_be_right(build):
    model = build("Qwen2Model", **TEXT, num_key_value_heads=2, head_dim=4, rope_theta=50.0, note="mine")
    assert model.layers[0].self_attn.q_proj.out_features == 8
    experts = {"num_local_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 4}
    assert build("Qwen3MoeModel", **TEXT, **experts, num_key_value_heads=2).config.num_experts == 2
    assert build("GPT2Model", hidden_size=12, n_layer=1, vocab_size=20).wte.weight.shape == (20, 12)


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("BertModel", {"hiden_size": 8}, "BertConfig has no 'hiden_size' .* did you mean 'hidden_size'"),
        ("LlamaModel", {"num_layers": 1}, "has no 'num_layers'"),
        ("CLIPModel", {"text_config": {"vocab_sise": 8}}, "in 'config.text_config'.*'vocab_size'"),
        ("AutoModel", TEXT, "AutoModel needs 'model_type'"),
        ("AutoModel", {"model_type": "lama"}, "did you mean 'llama'"),
    ],
)
def test_a_wrong_setting_is_refused_before_the_model_is_built(build, worker, name, given, message):
    with torch.device("meta"), pytest.raises(worker[0].UsageError, match=message):
        build(name, **given)


def test_a_subclass_with_arguments_of_its_own_is_built_as_any_class(worker):
    from transformers import BertModel

    class Own(BertModel):
        def __init__(self, config=None, width=8):
            pass

    assert not worker[2].takes_config_object(Own, {"width": 4})


@pytest.mark.parametrize(
    ("forward", "names", "start"),
    [
        (
            lambda self, x, mask=None: x,
            ["y"],
            "Net.forward takes (x, mask=None), and the case's keywords are y;",
        ),
        (lambda self, x, t: x, ["x"], "Net.forward takes (x, t)"),
        (lambda self, x, /: x, ["x"], "Net.forward takes (x, /)"),
        (lambda self, *args: args, ["x"], "Net.forward takes (*args)"),
        (lambda self, x=None, **rest: x, ["y"], "Net.forward takes (x=None, **rest)"),
        (torch.nn.Module.forward, ["x"], "Net has no forward;"),
        (lambda self, x, **rest: x, ["x", "y"], None),
        (lambda self, **rest: rest, ["x"], None),
    ],
)
def test_inputs_that_do_not_fit_get_the_signature(worker, forward, names, start):
    model = type("Net", (torch.nn.Module,), {"forward": forward})()
    hint = worker[1].signature_hint(model, dict.fromkeys(names))
    assert hint.startswith(start) and "'model.call'" in hint if start else hint == ""
