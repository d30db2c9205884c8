"""`--stress`: variations of a case's dims and lengths, and the ids that rerun them."""

import json
import math
import shlex

import pytest
import yaml
from conftest import ROOT, Run, example_case, write_case
from python_cases import ONLY_SIZES

FAULT = "fault.mask_not_interleaved"
MODELS = ROOT / "tests/system/python_models/stressed.py"
SHIPPED = ["qwen-image", "flux2", "mochi", "mochi-block", "minimax-h3"]


def full_length(**keys):
    matrix = {"batch": 2, "patch": ["none", FAULT], "layout": {"ulysses": 2}}
    return example_case(dims={"image": 16, "text": 8}, matrix=matrix, stress=ONLY_SIZES) | keys


def pooled(inputs=None, **config):
    return {
        "model": {"python": f"{MODELS}:Pooled", "config": {"width": 12} | config},
        "dims": {"text": 10, "width": 12},
        "inputs": {
            "x": {"shape": ["batch", "text", "width"]},
            "mask": {"shape": ["batch", "text"], "mask": "text"},
        }
        | (inputs or {}),
        "matrix": {"batch": 2},
        "stress": ONLY_SIZES,
    }


def presets_of(run, name):
    presets = yaml.safe_load((run.folder / f"cases/{name}.yaml").read_text())["presets"]
    return {name: preset for name, preset in presets.items() if name != "stress-nan"}


@pytest.fixture
def plan(lockstep, tmp_path):
    def call(case, *flags):
        return lockstep("plan", write_case(tmp_path, case), "--json", *flags)

    return call


def ids_of(result):
    assert result.code == 0, result.output
    return [each["id"] for each in json.loads(result.stdout)["combinations"]]


@pytest.fixture(scope="module")
def found(run_case):
    return run_case(full_length(), "--stress", 6)


def test_a_mask_fault_is_found_from_prompts_that_are_all_full_length(found):
    assert found.code == 1, found.output
    unstressed = found.one(preset="default", patch=FAULT)
    assert unstressed["status"] == "pass"
    assert unstressed["reason"].startswith(f"{FAULT} went unseen: it shows only with a padded prompt")
    assert (
        found.one(preset="stress-1", patch=FAULT)["first_divergence"]["tap"]
        == "transformer_blocks.0.attn.to_out.0"
    )
    assert [each["status"] for each in found.select(patch="none")] == ["pass"] * 7


def test_six_variations_reach_every_edge(found):
    dims = [preset["dims"] for preset in presets_of(found, "case").values()]
    lengths = {length for each in dims if each["text"]["size"] == 8 for length in each["text"]["lengths"]}
    assert lengths >= {1, 3, 4, 5}
    assert any(each["image"] % 2 and each["text"]["size"] % 2 and each["image"] > 8 for each in dims)
    assert any(each["image"] <= 3 for each in dims)
    for preset in presets_of(found, "case").values():
        grid = preset.get("inputs", example_case()["inputs"])["img_shapes"]["per_sample"][0][0]
        assert math.prod(grid) == preset["dims"]["image"]


def test_a_variation_reruns_and_traces_by_its_id(lockstep, found, tmp_path):
    before = found.one(preset="stress-5", patch=FAULT)
    again = lockstep(*shlex.split(before["rerun"])[1:], "--out", tmp_path / "again", "--json")
    (after,) = json.loads(again.stdout)["combinations"]
    assert before["status"] == "diverged"
    assert (after["id"], after["first_divergence"]) == (before["id"], before["first_divergence"])
    assert "first divergence" in lockstep("trace", found.folder, before["id"]).stdout
    assert ids_of(lockstep("plan", found.folder / "cases", "--only", before["id"], "--json")) == [
        before["id"]
    ]


def test_failed_variations_are_rerun(lockstep, found, tmp_path):
    again = lockstep("run", "--rerun-failed", found.folder, "--out", tmp_path / "again", "--json")
    statuses = {each["id"]: each["status"] for each in json.loads(again.stdout)["combinations"]}
    assert statuses == {each["id"]: "diverged" for each in found.select(status="diverged")}


def test_a_variation_that_is_not_rerun_is_not_gone(lockstep, found, run_case, tmp_path):
    one = run_case(found.case_file, "--only", found.one(preset="stress-5", patch=FAULT)["id"])
    flags = ["--rerun-failed", one.folder, "--baseline", found.folder, "--out", tmp_path / "again"]
    changes = json.loads(lockstep("run", *flags, "--json").stdout)["changes"]
    assert (len(changes["still_failing"]), changes["gone"]) == (1, [])


def test_resuming_needs_the_same_variations(lockstep, found):
    command = ["run", found.case_file, "--out", found.folder, "--resume", "--json", "--stress"]
    assert lockstep(*command, 5).code == 2
    resumed = json.loads(lockstep(*command, 6).stdout)["combinations"]
    assert [each["status"] for each in resumed] == list(found.statuses.values())


def test_a_variation_depends_on_its_number_alone_and_shards_share_them_out(plan):
    few, many = (plan(full_length(), "--stress", count) for count in (3, 40))
    variations = [
        [line.split(maxsplit=1) for line in each.stderr.splitlines() if line.startswith("  stress-")]
        for each in (few, many)
    ]
    assert variations[1][:3] == variations[0]
    assert len({dims for _, dims in variations[1]}) == 40
    shards = [ids_of(plan(full_length(), "--stress", 3, "--shard", f"{i}/2")) for i in range(2)]
    assert all(shards)
    assert sorted(shards[0] + shards[1]) == sorted(ids_of(few))


def test_variations_take_the_presets_in_turn_and_inherit_their_selectors(plan):
    case = full_length(presets={"deep": {"config": {"num_layers": 3}}})
    case["matrix"] |= {"preset": ["default", "deep"], "exclude": {"preset": "deep", "patch": FAULT}}
    cells = json.loads(plan(case, "--stress", 2).stdout)["combinations"]
    varied = [(each["preset"], each["patch"]) for each in cells if "stress" in each["preset"]]
    assert varied == [("stress-1", "none"), ("stress-1", FAULT), ("deep-stress-2", "none")]
    sizes = {each["preset"]: each["bytes"] for each in cells}
    assert sizes["deep-stress-2"] == sizes["deep"] > sizes["default"]


@pytest.fixture(scope="module")
def sweep(lockstep, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("stress")
    layouts = [{"ulysses": 2}, {"ring": 2}, {"tp": 2, "tp_sequence": True}]
    cases = {
        name: example_case(name, matrix={"batch": 2, "layout": layouts}, patches=None) for name in SHIPPED
    }
    cases["mochi-block"]["matrix"]["layout"] = layouts[1]
    cases["expected"] = example_case(
        matrix={"batch": 2, "patch": "fault.remainder_dropped", "layout": {"sp": 2}},
        expect={"match": {"patch": "fault.remainder_dropped"}},
    )
    cases |= {"careful": pooled(), "careless": pooled(careless=True), "table": pooled(positions=10)}
    # Their variations of sizes keep the NaN fill.
    unscaled = {"stress": {"input_scale": 1, "weight_scale": 1}}
    files = [write_case(scratch, case | unscaled, name) for name, case in cases.items()]
    result = lockstep("run", *files, "--stress", 6, "--out", scratch / "run")
    return Run(result.code, result.stdout, result.stderr, scratch, scratch / "run")


@pytest.mark.parametrize("name", [*SHIPPED, "careful"])
def test_a_correct_model_passes_every_variation(sweep, name):
    cells = sweep.select(case=name)
    assert len({each["preset"] for each in cells}) == 8
    assert {each["id"]: (each["status"], each["reason"]) for each in cells if each["status"] != "pass"} == {}


def test_packed_rows_and_video_extents_are_varied(sweep):
    for preset in presets_of(sweep, "minimax-h3").values():
        inputs = example_case("minimax-h3")["inputs"] | preset["inputs"]
        rows = [row for stream in ("text", "audio", "video") for row in inputs[f"{stream}_indices"]["values"]]
        assert rows == list(range(sum(preset["dims"].values())))
    videos = {str(each["inputs"]["hidden_states"]["shape"]) for each in presets_of(sweep, "mochi").values()}
    assert len(videos) >= 3


def test_a_python_models_bug_is_found(sweep):
    assert sweep.one(case="careless", preset="default")["status"] == "pass"
    assert sweep.one(case="careless", preset="stress-1")["first_divergence"]["tap"] == "head"
    assert "left alone: the size of width: it looks like the channels of 'x'" in sweep.stderr


def test_a_size_that_a_python_reference_rejects_is_skipped(sweep):
    assert sweep.one(case="table", preset="stress-1")["status"] == "pass"
    refused = sweep.one(case="table", preset="stress-3")
    assert refused["status"] == "skipped"
    assert "must match the size" in refused["reason"]


def test_a_variation_need_not_reach_a_known_divergence(sweep):
    statuses = {each["preset"]: each["status"] for each in sweep.select(case="expected")}
    assert (statuses["default"], statuses["stress-1"], statuses["stress-3"]) == ("xpass", "pass", "xfail")


@pytest.mark.parametrize(
    ("inputs", "note"),
    [
        ({"counts": {"per_sample": [10]}}, "text: 'counts' has those numbers too"),
        (
            {"mask": {"shape": ["batch", "text"], "values": [1] * 7 + [0] * 3}},
            "'mask' holds values for this size",
        ),
    ],
)
def test_nothing_to_vary_is_rejected_with_the_reasons(plan, inputs, note):
    with_values = plan(pooled(inputs) | {"stress": None}, "--stress", 2)
    assert len(ids_of(with_values)) == 6
    assert "found no size or length to vary" in with_values.stderr
    result = plan(pooled(inputs), "--stress", 2)
    assert result.code == 2
    assert "--stress found nothing to vary" in result.stderr
    assert note in result.stderr


def test_a_case_error_is_still_reported_at_its_line(plan):
    result = plan(full_length(dims={"image": 15, "text": 8}), "--stress", 2)
    assert result.code == 2
    assert "case.yaml:" in result.stderr
    assert "'img_shapes' describes 16 tokens" in result.stderr


@pytest.mark.parametrize("count", [0, 501, "many"])
def test_a_bad_count_is_rejected(plan, count):
    result = plan(full_length(), "--stress", count)
    assert result.code == 2
    assert "--stress" in result.stderr
