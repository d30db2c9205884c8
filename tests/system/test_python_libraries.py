"""The parallel and serving code of transformers and torch passes, and faults are located."""

import pytest
from python_cases import MODELS, first_tap, run_together, share_compared

LIBRARIES = MODELS / "libraries.py"
TOKENS = {"input_ids": {"shape": ["batch", "text"], "integers": [0, 96]}}
PADDED = TOKENS | {"attention_mask": {"shape": ["batch", "text"], "mask": "text", "dtype": "int64"}}
SMALL = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "use_cache": False,
}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
PATCHES = ("decode", "decode_with_short_cache", "pack", "pack_without_boundaries")


def library_case(name, parallelize=None, inputs=TOKENS, settings=None, **matrix):
    return {
        "model": {
            "python": "transformers:AutoModelForCausalLM",
            "config": {"model_type": name, **SMALL, **(settings or {})},
            "call": f"{LIBRARIES}:call",
            "parallelize": parallelize,
        },
        "dims": {"text": {"size": 8, "lengths": [5, 7]} if inputs is PADDED else 8},
        "inputs": inputs,
        "patches": {patch: {"python": f"{LIBRARIES}:{patch}"} for patch in PATCHES},
        "matrix": {"dtype": ["float32", "bfloat16"], "batch": 2, **matrix},
    }


def faulty(case, **matrix):
    return case | {"matrix": case["matrix"] | {"dtype": "float32", **matrix}}


CORRECT = {
    "tp": library_case("llama", "transformers", PADDED, {"tie_word_embeddings": True}, layout={"tp": 2}),
    "pp": library_case("llama", "transformers", PADDED, {"tie_word_embeddings": True}, layout={"pp": 2}),
    "ep": library_case("mixtral", "transformers", settings=EXPERTS, layout={"ep": 2}),
    "dtensor-experts": library_case(
        "qwen3_moe", "dtensor", settings=EXPERTS | {"moe_intermediate_size": 16}, layout={"tp": 2}
    ),
    "decode": library_case("llama", patch="decode"),
    "packed": library_case("llama", inputs=PADDED, patch="pack"),
    "context": library_case("llama", f"{LIBRARIES}:balance_context", layout={"ring": 2}),
    "fsdp": library_case("llama", "fsdp", PADDED, layout={"fsdp": 2}),
    "pipelining": library_case("llama", f"{LIBRARIES}:pipeline", layout={"pp": 2}),
}
# By name: the case, and its first divergence.
FAULTY = {
    "short-cache": (
        faulty(CORRECT["decode"], patch="decode_with_short_cache"),
        "model.layers.0.self_attn.o_proj",
    ),
    "no-boundaries": (
        faulty(CORRECT["packed"], patch="pack_without_boundaries"),
        "model.layers.0.self_attn.o_proj",
    ),
    "positions": (
        faulty(CORRECT["context"], layout={"ring": 2, "options": {"contiguous_positions": True}}),
        "model.rotary_emb[0]",
    ),
    "lossy-link": (
        faulty(CORRECT["pipelining"], layout={"pp": 2, "options": {"half_precision_link": True}}),
        "model.layers.1.input_layernorm",
    ),
}
MISNAMED = {"ids": TOKENS["input_ids"]}
REFUSED = {
    "LlamaForCausalLM.forward takes (input_ids=None, ": faulty(CORRECT["decode"], patch="none")
    | {"model": CORRECT["decode"]["model"] | {"call": None}, "inputs": MISNAMED},
    "takes the options": faulty(CORRECT["tp"], layout={"tp": 2, "options": {"plan": {}}}),
    "3 ranks cannot split axis 1 of 'model.layers.0.mlp.experts.gate_up_proj'": faulty(
        CORRECT["dtensor-experts"],
        layout={"tp": 3, "options": {"plan": {"model.layers.*.mlp.experts.gate_up_proj": "packed_colwise"}}},
    ),
}


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    cases = CORRECT | {name: case for name, (case, _) in FAULTY.items()}
    cases |= {f"refused-{index}": case for index, case in enumerate(REFUSED.values())}
    return run_together(run_case, tmp_path_factory, cases)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", CORRECT)
def test_a_library_passes_with_most_taps_compared(run, name, dtype):
    combination = run.one(case=name, dtype=dtype)
    assert share_compared(combination) >= 0.9, combination["uncompared"]


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_located(run, name):
    assert first_tap(run.one(case=name)) == FAULTY[name][1]


@pytest.mark.parametrize(("index", "reason"), list(enumerate(REFUSED)))
def test_an_adapter_says_what_it_cannot_run(run, index, reason):
    combination = run.one(case=f"refused-{index}")
    assert combination["status"] == "error"
    assert reason in combination["reason"]
