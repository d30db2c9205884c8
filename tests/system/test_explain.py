"""`lockstep explain` on built-in families. The expected findings follow from each planted fault's code."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from conftest import BINARY, ROOT, environment
from python_cases import run_together

from bench.small_models import model_case

SCHEMA = json.loads((ROOT / "schemas/explanation.schema.json").read_text())
BLOCK = "transformer_blocks.0."
ROW_SPLIT = ["attn.to_add_out", "attn.to_out.0", "img_mlp.net.2", "txt_mlp.net.2"]


def case(family="qwen_image", *, layers=1, **keys):
    """A case with 16 image tokens and 8 text tokens. The first of its two samples has 3 real text tokens."""
    small = model_case(family, "small", "even")
    small["model"]["config"]["num_layers"] = layers
    return small | keys | {"matrix": {"batch": 2} | keys.get("matrix", {})}


TWO_FAULTS = {"both": {"use": ["fault.padding_attended", "fault.bias_on_every_rank"]}}
CASES = {
    "two": case(
        layers=2, patches=TWO_FAULTS, matrix={"patch": "both", "layout": {"tp": 2}, "dtype": "bfloat16"}
    ),
    "trimmed": case(
        store="none", matrix={"patch": "fault.linear_scale", "batch": 1, "padding": "trim"}, samples=2
    ),
    "bitwise": case(check={"rule": "bitwise"}, matrix={"layout": {"tp": 2}, "batch": 1}),
    "mask": case(
        layers=2,
        presets={"longer": {"dims": {"text": {"size": 8, "lengths": [8, 2]}}}},
        matrix={"patch": "fault.mask_not_interleaved", "layout": [{"ulysses": 2}, {}], "preset": "longer"},
    ),
    "where": case(
        matrix={
            "patch": [
                "none",
                "fault.positions_restart",
                "fault.stale_last_token",
                "fault.first_sample_timestep",
            ],
            "layout": {"sp": 2},
        }
    ),
    "control": case(
        matrix={
            "patch": ["fault.remainder_dropped", "fault.positions_restart"],
            "layout": {"sp": 2},
            "batch": 1,
        }
    ),
    "replica": case(matrix={"patch": "fault.replica_drift", "layout": {"tp": 2}}),
    "wide": case(matrix={"layout": {"tp": 4}}),
    **{
        family: case(family, matrix={"patch": "fault.heads_permuted", "layout": {"ulysses": 2}})
        for family in ("flux2", "mochi", "minimax_h3")
    },
}


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    return run_together(run_case, tmp_path_factory, CASES, "--ranks", 2)


@pytest.fixture(scope="module")
def explain(run, lockstep):
    def call(combination, *flags, code=0):
        result = lockstep("explain", run.folder, combination, "--json", *flags)
        assert result.code == code, result.output
        found = json.loads(result.stdout)
        jsonschema.validate(found, SCHEMA)
        return found

    return call


def names(patterns):
    return [pattern["name"] for pattern in patterns]


def sources(found):
    return {tap: names(source["patterns"]) for source in found["replay"]["sources"] for tap in source["taps"]}


def results_of(run):
    files = [file for file in run.folder.rglob("*") if file.is_file() and "explanations" not in file.parts]
    return {file: hashlib.sha1(file.read_bytes()).digest() for file in files}


def test_replay_finds_a_second_fault_behind_the_first_and_changes_no_result(run, explain):
    before = results_of(run)
    found = explain("two/", "--skip", "shrink")
    expected = {}
    for block in ("transformer_blocks.0.", "transformer_blocks.1."):
        expected |= {block + "attn[attended]": ["wrong_mask"]} | {
            block + name: ["offset"] for name in ROW_SPLIT
        }
    assert sources(found) == expected
    assert {BLOCK + "img_mlp", "transformer_blocks.0[1]", "output"} <= set(found["replay"]["inheritors"])
    assert found["twin"]
    assert found["replay"]["unreplaced"] == []
    assert found["patterns"][0]["evidence"].startswith("sample 0 attends masked keys 3-7")
    assert found["where"]["samples"] == {"size": 2, "wrong": [[0, 1]], "lines_up": "padding"}
    # Dense linears fix the bias, but not the mask.
    assert found["bisect"]["persists_at"] == BLOCK + "attn.to_out.0"

    assert results_of(run) == before
    saved = run.folder / "explanations" / (Path(run.one(case="two")["activations"]).stem + ".json")
    assert json.loads(saved.read_text()) == found
    assert not list(run.folder.glob("explanations/scratch*"))


@pytest.mark.parametrize("family", ["flux2", "mochi", "minimax_h3"])
def test_replay_blames_just_the_attentions(explain, family):
    found = sources(explain(f"{family}/", "--steps", "replay"))
    assert found
    assert all(tap.endswith("[attended]") and seen == ["permuted_channels"] for tap, seen in found.items())


def test_a_run_that_kept_no_tensors_is_run_again(explain):
    assert "too few tensors" in explain("trimmed/", "--stored", code=3)["failed"]["rerun"]
    found = explain("trimmed/", "--steps", "pattern,replay")
    assert found["patterns"][0]["evidence"] == "the reference times 1.01"
    assert sources(found) == {BLOCK + name: ["scaled"] for name in ROW_SPLIT}


def test_where_names_the_shard_the_token_the_sample_and_the_replica(explain):
    # The second rank has text 4-7 and image 8-15, which is 16-23 of both, and counts each from zero.
    restart = explain("where/*positions_restart*", "--steps", "where")
    assert restart["tap"] == BLOCK + "attn[queries]"
    assert restart["where"]["tokens"] == {"size": 24, "wrong": [[4, 8], [16, 24]], "lines_up": "shard"}
    assert restart["where"]["ranks"]["wrong"] == [[1, 2]]
    assert restart["where"]["heads"] == {"size": 4, "wrong": [[0, 4]], "lines_up": "all"}
    axes = restart["where"]["axes"]
    assert [(each["axis"], each["name"]) for each in axes] == [(1, "token"), (2, "head"), (3, "channel")]
    assert axes[0]["wrong"] == [[4, 8], [16, 24]]

    stale = explain("stale_last_token", "--stored")
    assert stale["launches"] == 0
    assert stale["where"]["tokens"] == {"size": 16, "wrong": [[15, 16]], "lines_up": "last"}
    # The stored taps come after the output projection, which destroys the pattern.
    assert stale["patterns"] == []
    assert "no known pattern" in stale["text"]

    timestep = explain("first_sample_timestep", "--stored")
    assert timestep["where"]["samples"] == {"size": 2, "wrong": [[1, 2]], "lines_up": "not_first"}
    assert timestep["patterns"][0]["evidence"] == "sample 1 has sample 0's values"
    assert explain("replica/", "--stored")["where"]["ranks"] == {
        "size": 2,
        "wrong": [[1, 2]],
        "lines_up": "replicas",
    }


def test_bisect_under_bitwise_gives_a_minimal_sufficient_set(explain, run_case):
    found = explain("bitwise/", "--steps", "pattern,bisect")
    assert names(found["patterns"]) == ["rounding"]
    linears = found["bisect"]["linears"]
    # The last block's text output is unused, but its taps count. A column split may also round differently.
    assert {BLOCK + name for name in ROW_SPLIT} <= set(linears)
    assert len(linears) < found["bisect"]["candidates"]

    patches = {f"without-{i}": {"dense": linears[:i] + linears[i + 1 :]} for i in range(len(linears))}
    patches["found"] = {"dense": found["bisect"]["dense"]}
    matrix = CASES["bitwise"]["matrix"] | {"patch": list(patches)}
    again = run_case(CASES["bitwise"] | {"patches": patches, "matrix": matrix})
    statuses = {each["patch"]: each["status"] for each in again.combinations}
    assert statuses == dict.fromkeys(patches, "diverged") | {"found": "pass"}


def test_the_shrunk_case_runs_as_it_is_and_diverges_at_the_same_tap(run, explain, run_case, tmp_path):
    file = tmp_path / "small.yaml"
    found = explain("mask/*ulysses=2", "--steps", "shrink", "--out", file)
    assert found["shrink"]["controls"] == []
    assert "No passing combination" in found["text"]
    small = yaml.safe_load(file.read_text())
    # A mask needs a real and a padded token to be wrong, and only the second sample had padding.
    assert small["dims"] == {"image": 1, "text": {"size": 2, "lengths": [1]}}
    assert (small["samples"], small["model"]["config"]["num_layers"]) == (1, 1)
    (again,) = run_case(file).combinations
    assert (again["status"], again["layout"]) == ("diverged", {"ulysses": 2})
    assert again["first_divergence"]["tap"] == BLOCK + "attn.to_out.0"


def test_a_combination_that_passed_still_passes_in_the_shrunk_case(run, explain, run_case):
    # The control drops the tokens that two ranks cannot share equally, so it passes only at even sizes.
    control = run.one(case="control", patch="fault.remainder_dropped")
    shrunk = explain("control/*positions_restart*", "--steps", "shrink")["shrink"]
    assert shrunk["controls"] == [control["id"]]
    assert shrunk["rejected_by_controls"] > 0
    small = yaml.safe_load(shrunk["case"])
    assert small["dims"]["image"] == 2
    small["matrix"]["patch"] = CASES["control"]["matrix"]["patch"]
    assert [each["status"] for each in run_case(small).combinations] == ["pass", "diverged"]


@pytest.mark.parametrize(
    ("combination", "words"),
    [
        ("where/seed=0,dtype=float32,batch=2,sp=2", "It agreed with its reference"),
        ("mask/*interleaved", "It was skipped (patch fault.mask_not_interleaved needs"),
        ("wide/", "It ended as not_run (it needs 4 ranks"),
    ],
)
def test_a_combination_that_did_not_diverge_says_so(explain, combination, words):
    found = explain(combination)
    assert words in found["text"]
    assert (found["launches"], found["tap"], found["patterns"]) == (0, None, None)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--steps", "where,patern"], "unknown step 'patern'; did you mean 'pattern'?"),
        (["--steps", "where", "--skip", "where"], "leaves no step"),
        (["--stored", "--steps", "replay"], "--stored launches nothing"),
        (["--out", ROOT / "README.md"], "already exists"),
        (["--time-limit", "soon"], "--time-limit takes"),
    ],
)
def test_bad_flags_are_rejected(run, lockstep, flags, words):
    result = lockstep("explain", run.folder, "two/", *flags)
    assert result.code == 2
    assert words in result.stderr


def test_a_failed_rerun_keeps_the_findings_from_stored_tensors(run, explain):
    found = explain("replica/", "--ranks", 1, code=3)
    assert "it needs 2 ranks" in found["failed"]["rerun"]
    assert names(found["patterns"]) == ["odd_replica"]
    assert found["replay"] is None
    assert not list(run.folder.glob("explanations/scratch*"))


def test_every_fault_gets_its_pattern():
    command = [sys.executable, "-m", "bench", "patterns", "--quick", "--json"]
    env = environment({"LOCKSTEP_BIN": str(BINARY)})
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout)
    assert [(each["grade"], "half_accumulator" in each["id"]) for each in result["not_right"]] == [
        ("unknown", True)
    ]
    assert result["total"]["right"] >= 20
