"""Engines that divide calls, modules and rows pass with every tap compared, and their faults are located."""

import re

import pytest
from python_cases import MODELS, first_tap, run_together, share_compared

ENGINES = MODELS / "engines.py"


def engine(model, parallelize, shape, layouts, **keys):
    return {
        "model": {"python": f"{ENGINES}:{model}", "parallelize": f"{ENGINES}:{parallelize}"},
        "inputs": {"x": {"shape": ["batch", *shape]}},
        "matrix": {"batch": 2, "layout": layouts},
    } | keys


def faulty(name, **degrees):
    return {**degrees, "options": {"fault": name}}


CORRECT = [
    ("guided", {"cfg": 2}),
    ("guided", {"ring": 2}),
    ("guided", {"cfg": 2, "ring": 2}),
    ("decoder", {"rows": 2}),
    ("stack", {"pp": 2}),
    ("stack", {"pp": 2, "options": {"sliced": True}}),
    ("halved", {"pp": 2}),
    ("mixture", {"ep": 2}),
]
FAULTY = [
    ("guided", faulty("branch", cfg=2), "block.norm#4"),
    ("guided", faulty("order", ring=2), "embed#3"),
    ("decoder", faulty("halo", rows=2), "second"),
    ("stack", faulty("gap", pp=2), "blocks.3.norm"),
    ("halved", faulty("first", pp=2), "output"),
    ("halved", faulty("last", pp=2), "output"),
    ("mixture", faulty("reduce", ep=2), "output"),
]


def layouts_of(name):
    return [layout for case, layout, *_ in (*CORRECT, *FAULTY) if case == name]


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    cases = {
        "guided": engine("Guided", "configure", [8, 16], layouts_of("guided")),
        "decoder": engine("Decoder", "configure", [4, 6, 5], layouts_of("decoder"), axes=["rows"]),
        "stack": engine("Stack", "pipeline", [8, 16], layouts_of("stack")),
        "halved": engine("Halved", "pipeline_with_results", [8, 16], layouts_of("halved")),
        "mixture": engine("Mixture", "one_expert_each", [8, 16], layouts_of("mixture")),
        "experts": {
            "model": {"python": f"{ENGINES}:Experts"},
            "inputs": {
                "x": {"shape": ["batch", 8, 16]},
                "route": {"shape": ["batch"], "per_sample": [{"fill": 0}, {"fill": 1}]},
            },
            "patches": {"empty": {"python": f"{ENGINES}:call_empty_experts"}},
            "samples": 2,
            "matrix": {"batch": [1, 2], "patch": "empty"},
        },
    }
    return run_together(run_case, tmp_path_factory, cases)


@pytest.mark.parametrize(("case", "layout"), CORRECT, ids=str)
def test_a_correct_engine_has_every_tap_compared(run, case, layout):
    assert share_compared(run.one(case=case, layout=layout)) == 1


@pytest.mark.parametrize(("case", "layout", "tap"), FAULTY, ids=str)
def test_a_fault_is_located(run, case, layout, tap):
    assert first_tap(run.one(case=case, layout=layout)) == tap


@pytest.mark.parametrize("batch", [1, 2])
def test_an_expert_without_tokens_is_no_missing_tap(run, batch):
    assert share_compared(run.one(case="experts", batch=batch)) == 1


def test_a_skipped_module_is_named(run):
    assert "only the reference ran blocks.2" in run.one(case="stack", layout=faulty("gap", pp=2))["reason"]


def test_trace_describes_the_map(run, lockstep):
    combination = run.one(case="guided", layout={"cfg": 2, "ring": 2})
    traced = lockstep("trace", run.folder, combination["id"], "--taps", "block").stdout
    assert "inferred: cfg: split by call; striped over ring; 3 calls for the reference's 6" in traced


def test_the_taps_of_a_pipeline_stage_do_not_accumulate_in_memory(run_case):
    def megabytes(depth):
        case = engine("Stack", "pipeline", [1 << 15, 16], [{"pp": 2}], samples=1, store="none")
        case["matrix"]["batch"] = 1
        case["check"] = {"rule": "allclose", "warm_up": False}
        case["model"]["config"] = {"depth": depth}
        # This makes glibc return each freed tensor, so the peak is that of the live ones.
        run = run_case(case, env={"MALLOC_MMAP_THRESHOLD_": "65536"})
        assert share_compared(run.combinations[0]) == 1
        logs = "".join(log.read_text() for log in run.folder.glob("logs/rank-*.log"))
        return max(map(int, re.findall(r"at most (\d+) MB of memory", logs)))

    # Each block has 9 MB of taps, and either depth fills the buffers.
    assert megabytes(56) - megabytes(24) < 32 * 9 / 4
