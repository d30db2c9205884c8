"""Cases for the tests of patches, on the CPU and on a GPU."""

from conftest import example_case
from python_cases import MODELS

FAMILIES = ["qwen-image", "flux2", "mochi", "mochi-block", "minimax-h3"]
DTYPES = ["float32", "bfloat16", "float16"]
SHARDED = [{"tp": 2, "tp_sequence": True}, {"ulysses": 2}, {"ring": 2}]
AUTOCAST = {"autocast": "bfloat16"}


def not_passed(combinations):
    return {each["id"]: each["reason"] for each in combinations if each["status"] != "pass"}


def of_case(run, prefix):
    found = [each for each in run.combinations if each["case"].startswith(prefix)]
    assert found, run.output
    return found


def fused_cases():
    """Each family in each dtype, and sharded in float32. The last has the patch on its float64 oracle."""
    patch = "fused_attention_entry"
    matrix = {"dtype": DTYPES, "batch": 2, "patch": patch, "layout": [{}, *SHARDED, {"sp": 2}]}
    matrix["exclude"] = [{"dtype": DTYPES[1:], "layout": matrix["layout"][1:]}]
    cases = {f"fused-{name}": example_case(name, matrix=matrix) for name in FAMILIES}
    cases["fused-oracle"] = example_case("minimax-h3", matrix={"batch": 2}, reference={"patch": patch})
    return cases


def invariant_case(name, patch="batch_invariant", layout=None, **replaced):
    """Five samples, so that each of the first four has more than one position in a batch."""
    layout = layout or {}
    settings = {
        "matrix": {"dtype": DTYPES, "batch": [2, 3, 5], "patch": patch, "layout": [layout]},
        "check": {"rule": "bitwise"},
        "reference": {"patch": patch, "layout": layout},
    }
    if layout:
        settings["matrix"] |= {"dtype": "float32", "batch": [3, 5]}
    return example_case(name, **settings | replaced)


def invariant_cases():
    cases = {f"invariant-{name}": invariant_case(name) for name in FAMILIES}
    together = {"all": {"use": ["batch_invariant", "math_attention", "fused_attention_entry"], **AUTOCAST}}
    matrix = {"batch": [3], "patch": "all"}
    cases["invariant-together"] = invariant_case("flux2", "all", patches=together, matrix=matrix)
    cases["invariant-ring"] = invariant_case("qwen-image", layout={"ring": 2})
    # With more than two terms, the order of a sum affects its rounding.
    cases["invariant-tp"] = invariant_case("patches/batch-invariant", layout={"tp": 3})
    return cases


def autocast_cases():
    patches = {
        "bf16": AUTOCAST,
        "fp16": {"autocast": "float16"},
        "fused": {"use": ["bf16", "fused_attention_entry"]},
    }
    matrix = {"batch": 2, "patch": list(patches), "layout": [{}, {"tp": 2}, {"ring": 2}]}
    matrix["exclude"] = [{"patch": ["fp16", "fused"], "layout": matrix["layout"][1:]}]
    return {f"autocast-{name}": example_case(name, patches=patches, matrix=matrix) for name in FAMILIES}


def patchable(name):
    return f"{MODELS}/patchable.py:{name}"


def python_case(patches, **more):
    return {
        "model": {"python": patchable("Stack")},
        "inputs": {"x": {"shape": ["batch", 12, 16]}},
        "patches": patches,
        "matrix": {"batch": 2, "patch": list(patches)},
    } | more
