"""A feature of only built-in or only Python models is an error for the other kind, before Python starts."""

import pytest
from conftest import example_case, write_case

NET = {"python": "nets:Net"}
PYTHON = {"model": NET, "inputs": {"x": {"shape": ["batch"]}}}
FAMILY = example_case(matrix=None)
SCRIPT = {"model": {"command": ["python", "infer.py"]}}

INVALID_CASES = {
    "because no shell splits them": {"model": {"command": "python infer.py"}},
    'put "{seed}" in quotes': "model: {command: [python, infer.py, {seed}]}",
    "unknown placeholder '{sed}', whose text is written '{{sed}}'; did you mean 'seed'?": {
        "model": {"command": ["python", "infer.py", "{sed}"]}
    },
    "lockstep starts the ranks itself": {"model": {"command": ["torchrun", "--standalone", "infer.py"]}},
    "'command' can't go with 'python'": PYTHON | {"model": NET | SCRIPT["model"]},
    "'folder' needs 'command'": PYTHON | {"model": NET | {"folder": "."}},
    "there is no folder": {"model": SCRIPT["model"] | {"folder": "nowhere"}},
    "'weights' does not apply to a command": {"model": SCRIPT["model"] | {"weights": "random"}},
    "'inputs' does not apply to a command": PYTHON | SCRIPT,
    "'batch' does not apply to a command": SCRIPT | {"matrix": {"batch": 2}},
    "'step' does not apply to a command": SCRIPT | {"backward": {"step": "nets:step"}},
    "several values of 'seed', but the command has no": SCRIPT | {"matrix": {"seed": [0, 1]}},
    "several values of 'dtype', but": SCRIPT | {"matrix": {"dtype": ["float32", "bfloat16"]}},
    "must both have a 'command', or neither": SCRIPT | {"reference": {"model": NET}},
    "a command takes math_attention, 'args' and 'env'": SCRIPT
    | {"patches": {"mine": {"autocast": "bfloat16"}}, "matrix": {"patch": "mine"}},
    "has 'args', which needs a model with a 'command'": PYTHON
    | {"patches": {"mine": {"args": ["-x"]}}, "matrix": {"patch": "mine"}},
    "there is no file": PYTHON | {"model": {"python": "nowhere.py:Net"}},
    "patch 'fused_qkv' is for built-in families": PYTHON | {"matrix": {"patch": "fused_qkv"}},
    "can't cut inputs that come from a function": PYTHON
    | {"inputs": "nets:make", "matrix": {"padding": "trim"}},
    "'parallelize: dtensor' runs only": PYTHON
    | {"model": NET | {"parallelize": "dtensor"}, "matrix": {"layout": {"ring": 2}}},
    "'parallelize: diffusers' runs": PYTHON
    | {"model": NET | {"parallelize": "diffusers"}, "matrix": {"layout": {"sp": 2}}},
    "'parallelize: fsdp' runs only 'fsdp' and 'dp', but not 'tp'": PYTHON
    | {"model": NET | {"parallelize": "fsdp"}, "matrix": {"layout": {"fsdp": 2, "tp": 2}}},
    "'parallelize: transformers' runs only 'tp', 'ep', 'pp' and 'dp', but not 'cfg'": PYTHON
    | {"model": NET | {"parallelize": "transformers"}, "matrix": {"layout": {"cfg": 2}}},
    "transformers runs 'tp' on the ranks of 'ep'": PYTHON
    | {"model": NET | {"parallelize": "transformers"}, "matrix": {"layout": {"ep": 2, "tp": 2}}},
    "the axis 'pp' needs a Python model": FAMILY | {"matrix": {"layout": {"pp": 2, "tp": 2}}},
    "the axis 'rows' needs a Python model": FAMILY | {"axes": ["rows"], "matrix": {"layout": {"rows": 2}}},
    "needs a dim with 'lengths'": PYTHON | {"model": NET | {"placements": {"output": {"padded_axis": 1}}}},
    "is fused twice": PYTHON | {"reference": {"model": NET, "fuse": {"qk": ["q", "k"], "kv": ["k", "v"]}}},
    "must have as many '*'": PYTHON | {"reference": {"model": NET, "fuse": {"*.w": ["*.w1", "w3"]}}},
    "has more '*' than": PYTHON | {"reference": {"model": NET, "rename": {"a": "b.*"}}},
    "unknown family 'qwen'": PYTHON | {"reference": {"model": {"family": "qwen"}}},
    "'options' need a Python model": FAMILY | {"matrix": {"layout": {"tp": 2, "options": {"fast": True}}}},
    "inputs from a function need a Python model": FAMILY | {"inputs": "nets:make"},
    "patch 'mine' has 'python' or 'env'": FAMILY
    | {"patches": {"mine": {"env": {"A": 1}}}, "matrix": {"patch": "mine"}},
}


@pytest.mark.parametrize("message", INVALID_CASES)
def test_an_invalid_case_gets_one_error(lockstep, tmp_path, message):
    result = lockstep("plan", write_case(tmp_path, INVALID_CASES[message]))
    errors = [line for line in result.stderr.splitlines() if ": error: " in line]
    assert result.code == 2
    assert len(errors) == 1, errors
    assert message in errors[0]


def test_a_plan_does_not_guess_a_python_models_storage(lockstep, tmp_path):
    assert "whose size is not known yet" in lockstep("plan", write_case(tmp_path, PYTHON)).stdout
