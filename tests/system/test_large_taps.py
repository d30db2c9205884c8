"""Large taps of a Python model are judged on the ranks that hold them."""

import json
import re

import h5py
import numpy as np
import pytest
from python_cases import MODELS, first_tap, run_together, share_compared

TOKENS, WIDTH = 400, 1024
AXES = {"tokens": 1, "channels": 2, "replicas": None}


def target(name):
    return f"{MODELS}/large.py:{name}"


def case(axis, patches, depth=1, tokens=TOKENS, **keys):
    return {
        "model": {"python": target("Wide"), "config": {"depth": depth}, "parallelize": target("parallelize")},
        "inputs": {"x": {"shape": ["batch", tokens, 16]}},
        "samples": 2,
        "patches": {name: {"python": target(name)} for name in patches},
        "matrix": {"batch": 2, "patch": ["none", *patches], "layout": [{"sp": 2, "options": {"axis": axis}}]},
        **keys,
    }


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    cases = {name: case(axis, ["one_element"], store="all") for name, axis in AXES.items()}
    cases["unstored"] = case(1, [], store="none")
    cases["jitter"] = case(1, ["one_element"], store="none", check={"noise": "jitter"})
    cases["zigzag"] = case("zigzag", ["one_element"], depth=7, tokens=1100, store="all")
    cases["unstored-zigzag"] = case("zigzag", [], depth=7, tokens=1100, store="none")
    cases["failures"] = case(1, ["one_element", "only_once"], depth=6, tokens=1100, store="failures")
    return run_together(
        run_case, tmp_path_factory, cases, MARKER=str(tmp_path_factory.mktemp("race") / "seen")
    )


def shard_bytes(run, combination, rank):
    """What the rank measured of its own shards, and what it assembled."""
    log = (run.folder / f"logs/rank-{rank}.log").read_text().partition(f"== {combination['id']}\n")[2]
    found = re.search(r"measured (\d+) bytes.* assembled (\d+) bytes", log.partition("\n== ")[0])
    return int(found[1]), int(found[2])


def stored_taps(run, combination):
    with h5py.File(run.folder / combination["activations"]) as file:
        return set(file.get("samples/1/taps", ()))


@pytest.mark.parametrize("name", [*AXES, "jitter"])
def test_each_rank_measures_half_and_one_wrong_element_is_found(run, name):
    right, wrong = (run.one(case=name, patch=patch) for patch in ("none", "one_element"))
    assert share_compared(right) == 1
    # `up`, `acts.0`, `acts` and `middle`, for two samples.
    assert [shard_bytes(run, right, rank)[0] for rank in (0, 1)] == [4 * 2 * TOKENS * WIDTH * 4 // 2] * 2
    assert first_tap(wrong) == "middle"
    assert (wrong["first_divergence"]["sample"], wrong["first_divergence"]["ranks"]) == (1, [1])


def test_no_rank_assembles_a_large_tap_that_passes_and_is_not_stored(run):
    assembled = [shard_bytes(run, run.one(case="unstored"), rank)[1] for rank in (0, 1)]
    assert sum(assembled) < TOKENS * WIDTH * 4


@pytest.mark.parametrize("name", AXES)
def test_the_metrics_are_those_of_the_stored_tensors(run, lockstep, name):
    combination = run.one(case=name, patch="none")
    rows = json.loads(lockstep("trace", run.folder, combination["id"], "--json").stdout)["taps"]
    (row,) = (each for each in rows if (each["tap"], each["sample"]) == ("acts", 1))
    variant, reference, oracle = (
        h5py.File(run.folder / combination[key])["samples/1/taps/acts"][()].astype(np.float64)
        for key in ("activations", "reference", "oracle")
    )
    assert row["elements"] == variant.size
    assert row["max_difference"] == np.abs(variant - reference).max()
    assert row["variant"]["mean_abs"] == pytest.approx(np.abs(variant).mean(), rel=1e-6)
    assert row["reference_error"] == pytest.approx(
        np.linalg.norm(reference - oracle) / np.linalg.norm(oracle), rel=1e-5
    )


def test_a_map_that_was_found_by_value_serves_the_later_taps(run):
    right, wrong = (run.one(case="zigzag", patch=patch) for patch in ("none", "one_element"))
    assert share_compared(right) == 1
    assert [{"up", "middle"} <= set(taps) for taps in right["inferred"].values()] == [True]
    # The first 4 of 10 taps wait for the end of the forward, until they exceed the budget.
    assert shard_bytes(run, run.one(case="unstored-zigzag"), 0)[1] // (2 * 1100 * WIDTH * 4) == 4
    stored, expected = (
        h5py.File(run.folder / right[key])["samples/1/taps/middle"][()]
        for key in ("activations", "reference")
    )
    np.testing.assert_allclose(stored, expected, rtol=1e-4, atol=1e-6)
    assert (first_tap(wrong), wrong["first_divergence"]["ranks"]) == ("middle", [1])


def test_store_failures_keeps_every_tap_of_a_large_failure_and_none_of_a_pass(run):
    passed, failed = (run.one(case="failures", patch=patch) for patch in ("none", "one_element"))
    assert stored_taps(run, passed) == set()
    assert shard_bytes(run, passed, 0)[1] < 1100 * WIDTH * 4
    assert stored_taps(run, failed) == {
        "up",
        *(f"acts.{i}" for i in range(6)),
        "acts",
        "middle",
        "down",
        "output",
    }


def test_a_failure_that_does_not_show_again_stands_with_the_taps_around_it(run):
    race = run.one(case="failures", patch="only_once")
    assert first_tap(race) == "middle"
    assert stored_taps(run, race) == {"acts.5", "acts", "middle", "down", "output"}
