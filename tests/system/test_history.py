"""Comparing runs over time: baselines, drift, merging shards, and reruns."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import h5py
import jsonschema
import numpy
import pytest
from conftest import BINARY, ROOT, Run, environment, example_case, write_case

RUN_SCHEMA = json.loads((ROOT / "schemas/run.schema.json").read_text())
OLD_RUN = ROOT / "tests/data/run-0.1.0"
FAULT = "fault.mask_not_interleaved"

MODEL = """
import os
from torch import nn

class Scale(nn.Module):
    def __init__(self, by):
        super().__init__()
        self.by = by

    def forward(self, x):
        return x * self.by

def build(by=1.0, moody=False):
    by *= float(os.environ["MOOD"]) if moody else EDITED
    return nn.Sequential(nn.Linear(8, 64), Scale(by), nn.Linear(64, 8))
"""


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", "-C", folder, *identity, *words], text=True).strip()


def changes_of(lockstep, *arguments):
    result = lockstep("report", *arguments, "--json")
    return json.loads(result.stdout)["changes"]


def ids(entries):
    return [each["id"] for each in entries]


@pytest.fixture(scope="module")
def two_runs(run_case, tmp_path_factory):
    """Two runs of Python models. Each case is named for what changes in between."""
    cases = tmp_path_factory.mktemp("project")
    git(cases, "init", "-q")

    def run_with(step, *flags):
        def add(name, file="model", config=(), std=1.0, **more):
            model = {"python": f"{file}.py:build", "config": dict(config)}
            inputs = {"input": {"shape": ["batch", 16, 8], "normal": [0, std]}}
            write_case(cases, {"model": model, "inputs": inputs, **more}, name)

        (cases / "model.py").write_text("EDITED = 1.0" + MODEL)
        (cases / "edited.py").write_text(f"EDITED = {step}" + MODEL)
        add("nothing", store="none", matrix={"batch": 1 if step == 1 else [1, 2]})
        add("computation", config={"moody": True})
        add("computation-unstored", config={"moody": True}, store="none")
        add("inputs", std=step, store="none")
        add("case", config={"by": step}, store="none")
        add("files", file="edited", store="none")
        git(cases, "add", "*.py", "*.yaml")
        git(cases, "commit", "-qm", str(step))
        run = run_case(cases, *flags, env={"MOOD": str(step), "PYTHONDONTWRITEBYTECODE": "1"})
        assert run.code == 0, run.output
        assert run.report["environment"]["commits"][cases.name] == git(cases, "rev-parse", "HEAD")[:12]
        return run

    first = run_with(1)
    return first, run_with(1.001, "--baseline", first.folder)


def test_drift_names_the_first_changed_module_its_cause_and_its_size(two_runs):
    first, second = two_runs
    jsonschema.validate(second.report, RUN_SCHEMA)
    changes = second.report["changes"]
    drift = {each["reference"].partition("/")[0]: each for each in changes["drift"]}
    assert {name: (each["cause"], each["tap"]) for name, each in drift.items()} == {
        "computation": ("computation", "1"),
        "computation-unstored": ("computation", "1"),
        "inputs": ("inputs", "0"),
        "case": ("case", "1"),
        "files": ("files", "1"),
    }
    assert (changes["references_checked"], changes["unchecked"]) == (6, [])
    assert drift["files"]["detail"].endswith("edited.py")

    def output(run):
        with h5py.File(run.folder / run.one(case="computation")["reference"]) as file:
            return file["samples/0/taps/output"][()].astype(float)

    exact, estimate = drift["computation"], drift["computation-unstored"]
    size = numpy.linalg.norm(output(second) - output(first)) / numpy.linalg.norm(output(first))
    assert (exact["estimated"], estimate["estimated"]) == (False, True)
    assert (exact["relative_change"], exact["output_change"]) == pytest.approx((0.001, size), rel=1e-3)
    assert (estimate["relative_change"], estimate["output_change"]) == pytest.approx((0.001, size), rel=0.5)
    assert "5 of 6 references drifted" in second.stdout


def test_a_new_commit_and_a_new_combination_are_listed(two_runs):
    first, second = two_runs
    changes = second.report["changes"]
    ((name, commit),) = first.report["environment"]["commits"].items()
    assert [(each["name"], each["before"]) for each in changes["environment"]] == [
        (f"commits.{name}", commit)
    ]
    assert ids(changes["new"]) == ["nothing/seed=0,dtype=float32,batch=2"]


def test_a_damaged_reference_is_reported_and_gives_no_drift(two_runs, lockstep, tmp_path):
    first, second = two_runs
    baseline = shutil.copytree(first.folder, tmp_path / "baseline")
    file = baseline / first.one(case="computation")["reference"]
    with h5py.File(file, "r+") as opened:
        opened["samples/0/taps/1"][0, 0, 0] += 1
    (baseline / first.one(case="case")["reference"]).write_bytes(file.read_bytes()[:999])
    changes = changes_of(lockstep, second.folder, "--baseline", baseline, "--out", tmp_path / "report")
    assert (len(changes["drift"]), changes["references_checked"]) == (3, 4)
    assert ["cut short" in changes["unchecked"][0], "damaged" in changes["unchecked"][1]] == [True, True]


@pytest.fixture(scope="module")
def sweep(lockstep, tmp_path_factory):
    """Three shards, the last of them empty, started by relative paths."""
    home = tmp_path_factory.mktemp("home")
    matrix = {"batch": 2, "patch": ["none", FAULT], "layout": {"ulysses": 2}}
    case_file = write_case(home, example_case(matrix=matrix, taps="blocks"))
    for shard in range(3):
        flags = ["--shard", f"{shard}/3", "--out", "sweep", "--set", "matrix.seed=[0,1]"]
        assert lockstep("run", "case.yaml", *flags, cwd=home).code == [1, 1, 0][shard]
    result = lockstep("report", home / "sweep")
    return Run(result.code, result.stdout, result.stderr, case_file, home / "sweep")


@pytest.fixture
def copy(sweep, tmp_path):
    return shutil.copytree(sweep.folder, tmp_path / "copy")


def test_shards_merge_into_a_run_that_other_commands_take(sweep, lockstep, copy):
    assert sweep.code == 1
    jsonschema.validate(sweep.report, RUN_SCHEMA)
    planned = lockstep("plan", sweep.case_file, "--set", "matrix.seed=[0,1]", "--json")
    assert list(sweep.statuses) == ids(json.loads(planned.stdout)["combinations"])
    assert lockstep("trace", sweep.folder, sweep.one(seed=1, patch=FAULT)["id"]).code == 0
    assert lockstep("diff", sweep.folder, copy, "--rule", "bitwise").code == 0
    for folder in (sweep.folder, sweep.folder / "shard-2-of-3"):
        assert [(folder / name).exists() for name in ("report.html", "junit.xml")] == [True, True]
    one_by_one = lockstep("report", *copy.glob("shard-*"), "--json")
    assert json.loads(one_by_one.stdout) == sweep.report


@pytest.mark.parametrize("damage", ["missing", "unfinished"])
def test_the_combinations_of_a_lost_shard_are_not_run_and_never_fixed(sweep, lockstep, copy, damage):
    if damage == "missing":
        shutil.rmtree(copy / "shard-1-of-3")
    else:
        (copy / "shard-1-of-3/run.json").unlink()
    result = lockstep("report", copy, "--baseline", sweep.folder)
    assert (result.code, f"shard-1-of-3 is {damage}" in result.stderr) == (3, True)
    merged = json.loads((copy / "run.json").read_text())
    jsonschema.validate(merged, RUN_SCHEMA)
    assert [each["status"] for each in merged["combinations"]] == ["pass", "diverged", "not_run", "not_run"]
    changes = merged["changes"]
    assert (ids(changes["untested"]), changes["fixed"], changes["gone"]) == (
        ids(sweep.select(seed=1)),
        [],
        [],
    )
    assert ids(changes["still_failing"]) == [sweep.one(seed=0, patch=FAULT)["id"]]


def test_even_a_missing_empty_shard_fails_the_report(lockstep, copy):
    shutil.rmtree(copy / "shard-2-of-3")
    assert lockstep("report", copy).code == 3


def test_duplicated_and_foreign_shards_are_rejected(sweep, lockstep, copy):
    def refusal():
        before = (copy / "run.json").read_bytes()
        result = lockstep("report", copy)
        assert (result.code, (copy / "run.json").read_bytes()) == (2, before)
        shutil.rmtree(copy / "shard-2-of-3")
        return result.stderr

    def empty_shard(shard, *flags):
        assert lockstep("run", sweep.case_file, "--out", copy, "--shard", shard, *flags).code == 0

    shutil.rmtree(copy / "shard-2-of-3")
    shutil.copytree(copy / "shard-0-of-3", copy / "shard-2-of-3")
    assert "shard 0 is duplicated" in refusal()
    empty_shard("2/3", "--set", "matrix.seed=[0,5]")
    assert "different sweeps, as the case case differs" in refusal()
    empty_shard("2/3", "--set", "matrix.seed=[0,1]", "--only", "*fault*")
    assert "different sweeps, as the selection of combinations differs" in refusal()
    empty_shard("3/4", "--set", "matrix.seed=[0,1]")
    assert "different numbers of shards" in lockstep("report", copy).stderr


def test_rerun_failed_runs_just_those_from_any_folder(sweep, lockstep, tmp_path):
    flags = ["--rerun-failed", sweep.folder, "--baseline", sweep.folder]
    result = lockstep("run", *flags, "--out", "again", "--json", cwd=tmp_path)
    again = json.loads(result.stdout)
    failed = ids(sweep.select(status="diverged"))
    assert (result.code, ids(again["combinations"])) == (1, failed)
    assert (ids(again["changes"]["still_failing"]), again["changes"]["gone"]) == (failed, [])

    nothing = lockstep("run", "--rerun-failed", OLD_RUN, "--out", "none", cwd=tmp_path)
    assert (nothing.code, "Nothing to rerun" in nothing.stderr, (tmp_path / "none").exists()) == (
        0,
        True,
        False,
    )
    assert lockstep("run", cwd=tmp_path).code == 2


def test_the_rerun_command_works_from_any_folder(sweep, tmp_path):
    words = shlex.split(sweep.one(seed=1, patch=FAULT)["rerun"])
    assert Path(words[0]) == BINARY
    words[1] = "plan"
    listed = subprocess.check_output([*words, "--json"], cwd=tmp_path, env=environment())
    assert ids(json.loads(listed)["combinations"]) == [sweep.one(seed=1, patch=FAULT)["id"]]


def test_a_bad_baseline_is_rejected_before_the_run(sweep, lockstep, tmp_path):
    for baseline in (tmp_path / "absent", tmp_path, sweep.case_file):
        result = lockstep("run", sweep.case_file, "--out", tmp_path / "run", "--baseline", baseline)
        assert (result.code, (tmp_path / "run").exists()) == (2, False)


def test_a_run_of_version_0_1_0_still_opens(lockstep, run_case, tmp_path):
    old = shutil.copytree(OLD_RUN, tmp_path / "old")
    assert "attn1.to_q" in lockstep("trace", old, "sp=2").stdout
    assert (lockstep("report", old).code, (old / "report.html").exists()) == (0, True)

    # The new run keeps no tensors, and its first input has doubled.
    doubled = "inputs.hidden_states.normal=[0,2]"
    run = run_case(old / "cases/old.yaml", "--baseline", old, "--set", doubled, "--set", "store=none")
    (drift,) = run.report["changes"]["drift"]
    assert (drift["cause"], drift["detail"]) == ("inputs", "its inputs changed: hidden_states")
    assert drift["output_change"] > 0.1

    same = json.loads(lockstep("diff", old, OLD_RUN, "--rule", "bitwise", "--json").stdout)["counts"]
    assert same["identical"] == sum(same.values()) > 0
    assert lockstep("diff", old, run.folder).code == 3
