"""`lockstep explain` on Python models whose bugs are known."""

import json
import shutil
from urllib.parse import quote

import jsonschema
import pytest
import yaml
from conftest import ROOT
from python_cases import MODELS, SCRIPTS, first_tap, run_together
from reports import chromium, opened


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return shutil.copy(MODELS / "buggy.py", tmp_path_factory.mktemp("models") / "buggy.py")


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory, source):
    masked = {"x": {"shape": ["batch", "text", 16]}, "mask": {"shape": ["batch", "text"], "mask": "text"}}
    cases = {
        "inferred": {
            "model": {"python": f"{source}:Net", "parallelize": f"{source}:shard_with_two_bugs"},
            "dims": {"text": {"size": 7, "lengths": [3, 5]}},
            "inputs": masked,
            "matrix": {"batch": 2, "padding": "trim", "layout": {"tp": 2}},
        },
        "unreduced": {
            "model": {"python": f"{source}:Net", "parallelize": f"{source}:shard_without_all_reduce"},
            "dims": {"text": 4},
            "inputs": masked,
            "store": "all",
            "matrix": {"layout": {"tp": 2}},
        },
        "dtensors": {
            "model": {"python": f"{source}:Chain", "parallelize": f"{source}:shard_dtensors_with_two_bugs"},
            "inputs": {"input": {"shape": ["batch", 5, 16]}},
            "matrix": {"batch": 2, "layout": {"tp": 2}},
        },
        "gathered": {
            "model": {"python": f"{source}:Net", "parallelize": f"{source}:split_and_gather_tokens"},
            "dims": {"text": 8},
            "inputs": masked,
            "matrix": {"layout": [{"sp": 2, "options": {"bug": bug}} for bug in ("no", "values", "order")]},
        },
        "script": {
            "model": {"command": ["python", "gathered_keys.py"], "folder": str(SCRIPTS)},
            "backward": True,
            # This needs no further runs of the script to measure noise.
            "check": {"rule": "allclose", "rtol": 1e-4, "atol": 1e-4},
            "patches": {"plain": {"args": ["--plain"]}},
            "matrix": {"patch": "plain", "layout": {"sp": 2}},
        },
        "patched": {
            "model": {"python": f"{source}:Net", "config": {"depth": 2}},
            "dims": {"text": {"size": 2, "lengths": [1]}},
            "inputs": masked,
            "patches": {"maskless": {"python": f"{source}:forget_masks"}},
            "matrix": {"patch": "maskless"},
        },
    }
    return run_together(run_case, tmp_path_factory, cases)


def explain(lockstep, run, name, *flags, code=0, rest=""):
    result = lockstep("explain", run.folder, f"{name}/{rest}", "--json", *flags)
    assert result.code == code, result.output
    return json.loads(result.stdout)


def sources(found):
    return [
        (each["taps"], [pattern["name"] for pattern in each["patterns"]])
        for each in found["replay"]["sources"]
    ]


@pytest.fixture(scope="module")
def two_bugs(lockstep, run):
    return explain(lockstep, run, "inferred", "--skip", "shrink")


def test_the_line_and_the_argument_of_a_wrong_attention_are_shown(two_bugs, source):
    jsonschema.validate(two_bugs, json.loads((ROOT / "schemas/explanation.schema.json").read_text()))
    last = two_bugs["lines"][-1]
    assert (last["file"], last["state"]) == (str(source), "differs")
    assert "= scaled_dot_product_attention(" in source.read_text().splitlines()[last["line"] - 1]
    # The batch is trimmed to the longer sample's 5 tokens.
    assert last["note"] == "queries see keys 3-4, which the reference's mask hides"
    assert (two_bugs["operators"]["rank"], two_bugs["operators"]["attention"]["wrong"]) == (1, ["mask"])


def test_the_page_shows_the_lines(lockstep, run, two_bugs):
    assert lockstep("report", run.folder).code in (0, 1)
    with chromium() as browser, opened(browser, run.folder, f"#id={quote(two_bugs['id'])}") as page:
        shown = page.locator("pre.explanation").inner_text()
    assert f"buggy.py:{two_bugs['lines'][-1]['line']}  differs  attended = scaled_dot" in shown


def test_a_scripts_gather_that_passes_no_gradient_is_shown(lockstep, run):
    found = explain(lockstep, run, "script", "--steps", "lines")
    assert found["operators"]["tap"].startswith("grad:to_kv")
    assert [(each["code"], each["state"]) for each in found["lines"]] == [
        ("dist.all_gather(parts, own)", "suspect"),
        ("own = self.to_kv(x)", "differs"),
    ]


def test_the_rank_that_computes_a_wrong_value_is_shown_and_not_one_that_receives_it(lockstep, run):
    found = explain(lockstep, run, "gathered", "--steps", "lines", rest="*values")
    assert "These are the lines of rank 1." in found["text"]
    assert [each["code"] for each in found["lines"] if "first change" in each["note"]] == [
        "own = own + own.roll(1, -1)"
    ]


def test_rows_that_are_gathered_in_the_wrong_order_have_their_line_and_one_source(lockstep, run):
    found = explain(lockstep, run, "gathered", "--steps", "lines,replay", rest="*order")
    assert any("torch.cat(parts[::-1]" in each["code"] for each in found["lines"])
    assert [each["taps"] for each in found["replay"]["sources"] if not each["doubt"]] == [["blocks.0.qkv"]]


def test_two_bugs_are_told_apart_under_inferred_placements(two_bugs):
    found = two_bugs
    assert [taps for taps, _ in sources(found)] == [["blocks.0.out[in]"], ["blocks.1.down"]]
    assert sources(found)[1][1] == ["offset"]
    assert {"blocks.0.out", "blocks.1", "output"} <= set(found["replay"]["inheritors"])
    where = found["where"]
    assert (where["samples"]["wrong"], where["channels"]["wrong"], where["ranks"]["wrong"]) == (
        [[0, 1]],
        [[8, 16]],
        [[1, 2]],
    )
    assert where["channels"]["lines_up"] == "shard"
    # No earlier tap has 16 channels that the ranks split.
    assert found["patterns"] is None
    assert "no earlier tap confirms" in found["not_applicable"]["pattern"]
    assert found["replay"]["sources"][0]["alignment_doubt"] == found["not_applicable"]["pattern"]
    assert "built-in" in found["not_applicable"]["bisect"]


def test_a_missing_all_reduce_is_traced_to_the_sum_before_it(lockstep, run):
    found = explain(lockstep, run, "unreduced", "--stored")
    (pattern,) = found["patterns"]
    assert (found["tap"], pattern["name"]) == ("blocks.0", "partial_sum")
    assert "own term of blocks.0.down" in pattern["evidence"]


def test_dtensors_and_partial_sums_are_replaced(lockstep, run):
    found = explain(lockstep, run, "dtensors", "--skip", "shrink,lines")
    assert sources(found) == [(["0"], ["scaled"]), (["2"], ["scaled"])]
    assert found["replay"]["inheritors"] == ["1", "3", "4", "output"]
    assert found["where"]["channels"] == {"size": 12, "wrong": [[6, 12]], "lines_up": "shard"}


def test_a_python_case_is_shrunk(lockstep, run, run_case, tmp_path):
    found = explain(lockstep, run, "patched", "--steps", "shrink", "--out", tmp_path / "small.yaml")
    assert found["shrink"]["changes"] == {"config.depth": {"from": 2, "to": 1}}
    assert yaml.safe_load(found["shrink"]["case"])["model"]["config"] == {"depth": 1}
    assert first_tap(run_case(tmp_path / "small.yaml").one()) == "blocks.0.out"


def test_a_bug_fixed_since_the_run_is_not_explained_away(lockstep, run, source):
    source.write_text(source.read_text() + "\n\ndef forget_masks(model):\n    pass\n")
    try:
        found = explain(lockstep, run, "patched", code=3)
    finally:
        shutil.copy(MODELS / "buggy.py", source)
    assert "does not diverge at blocks.0.out" in found["failed"]["rerun"]
    assert found["replay"] is None
