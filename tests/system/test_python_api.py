"""`lockstep.run`, its results and their tensors, against run.json and h5py."""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import pytest
import torch
from conftest import BINARY, ROOT, environment, example_case, write_case

sys.path.insert(0, str(ROOT / "python"))
from lockstep import LockstepError, open_run, run

FAULT = "demo/seed=0,dtype=bfloat16,batch=2,patch=fault.mask_not_interleaved,ulysses=2"
FIRST_TAP = "transformer_blocks.0.attn.to_out.0"
ONE_RANK = "*dtype=float32,batch=2"

MODEL = """
import torch

class Net(torch.nn.Module):
    def __init__(self, **config):
        super().__init__()
        assert config == CONFIG, config
        self.linear = torch.nn.Linear(4, 4)
        self.zeros = torch.nn.Identity()

    def forward(self, x):
        y = self.linear(x) + self.zeros(0 * x)
        return {"y": y, "a/b*": y.half(), "signs": x > 0, "counts": (x > 0).sum(-1), "fft": torch.fft.fft(x)}

def shift(model):
    model.zeros.register_forward_hook(lambda module, inputs, result: result + 1)
"""
TEXTS = ["1e3", "007", "no", "null", "true", ".inf", "a: b # c", 'é😀"\\\n\t', ""]


@pytest.fixture(scope="module", autouse=True)
def variables():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOCKSTEP_BIN", str(BINARY))
        patch.setenv("LOCKSTEP_PYTHON", environment()["LOCKSTEP_PYTHON"])
        yield


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    out = tmp_path_factory.mktemp("api") / "my run"
    return run(ROOT / "cases/demo.yaml", only=["*bfloat16*ulysses=2"], set={"expect": None}, out=out)


@pytest.fixture(scope="module")
def from_dict(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dict")
    expected = {"texts": TEXTS, "pair": [1, 2], "path": "a/b", "small": 1e-7, "whole": 2.0, "flag": True}
    (folder / "net.py").write_text(f"CONFIG = {expected!r}\n{MODEL}")
    case = {
        "model": {"python": "net.py:Net", "config": expected | {"pair": (1, 2), "path": Path("a/b")}},
        "inputs": {"x": {"shape": ("batch", 3, 4)}},
        "patches": {"shift": {"python": "net.py:shift"}},
        "matrix": {"dtype": torch.float32, "batch": 2, "patch": ("none", "shift")},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return run(case, set={"matrix.seed": range(3, 4)})


def recorded(combination):
    entries = json.loads((combination.folder / "run.json").read_text())["combinations"]
    return next(each for each in entries if each["id"] == combination.id)


def stored(folder, file, tap, sample):
    with h5py.File(folder / file) as opened:
        return torch.as_tensor(opened[f"samples/{sample}/taps"][tap.replace("/", "%2F")][()])


def test_a_failed_run_is_false_and_says_why(faulty):
    assert [(each.status, bool(each)) for each in faulty] == [("pass", True)] * 2 + [("diverged", False)]
    assert (bool(faulty), faulty.ok, faulty.failures) == (False, False, (faulty[FAULT],))
    first = faulty[FAULT].first_divergence
    assert (first.tap, first.sample, first.ranks, first.kind) == (FIRST_TAP, 0, (0, 1), "logic")
    assert (faulty[FAULT].layout, faulty[FAULT].taps.compared) == ({"ulysses": 2}, 91)
    with pytest.raises(AssertionError, match=f"2 pass, 1 diverged(?s:.*)first +{FIRST_TAP}"):
        faulty.assert_ok()


def test_a_failure_reads_as_in_the_programs_summary(faulty, lockstep):
    assert str(faulty[FAULT]) in lockstep("report", faulty.folder).stdout


def test_tensors_have_their_stored_values_and_dtype(faulty):
    one, entry = faulty[FAULT], recorded(faulty[FAULT])
    (twin_reference,) = faulty.folder.glob("activations/*reference*float32*")
    for found, file, dtype in [
        (one.variant(FIRST_TAP, 1), entry["activations"], torch.bfloat16),
        (one.reference(FIRST_TAP, 1), entry["reference"], torch.bfloat16),
        (one.oracle(FIRST_TAP, 1), entry["oracle"], torch.float32),
        (one.variant(FIRST_TAP, 1, twin=True), entry["twin"]["activations"], torch.float32),
        (one.reference(FIRST_TAP, 1, twin=True), twin_reference, torch.float32),
    ]:
        assert found.dtype == dtype
        assert torch.equal(found.float(), stored(faulty.folder, file, FIRST_TAP, 1))


def test_metrics_describe_those_tensors(faulty):
    one = faulty[FAULT]
    for sample in (0, 1):
        metrics = one.metrics(sample)[FIRST_TAP]
        difference = one.variant(FIRST_TAP, sample).float() - one.reference(FIRST_TAP, sample).float()
        assert (metrics.sample, metrics.variant.shape) == (sample, difference.shape)
        assert metrics.max_difference == difference.abs().max() == difference[metrics.worst_index].abs()
    assert next(tap for tap, metrics in one.metrics().items() if not metrics) == FIRST_TAP
    assert one.metrics(twin=True)[FIRST_TAP].noise_ratio > 1000 > one.metrics()[FIRST_TAP].noise_ratio


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["outpt"], {}, "there is no tap 'outpt'; the nearest is 'output'"),
        (["output", 2], {}, "'output' has no sample 2"),
        (["output"], {"rank": 1}, "has no piece of rank 1"),
    ],
)
def test_a_tensor_that_does_not_exist_is_an_error(faulty, arguments, options, message):
    with pytest.raises(LockstepError, match=message):
        faulty[FAULT].variant(*arguments, **options)


def test_a_tensor_that_was_not_stored_says_how_to_store_it(tmp_path):
    lines = []
    result = run(example_case("demo", store="none"), only=ONE_RANK, out=tmp_path, progress=lines.append)
    (one,) = result
    assert (bool(result), one.metrics()["output"].state) == (True, "pass")
    assert lines[0] == "Running 1 combination on 1 rank"
    for load in (one.variant, one.reference):
        with pytest.raises(LockstepError, match="was not stored; run again with `store: all`"):
            load("output")


def test_each_ranks_piece_loads_where_replicas_differ(tmp_path):
    matrix = {"matrix": {"patch": "fault.missing_all_reduce", "layout": {"tp": 2}}, "expect": None}
    (one,) = run(example_case("demo", **matrix), out=tmp_path)
    tap = one.first_divergence.tap
    with h5py.File(tmp_path / recorded(one)["activations"]) as file:
        for rank in (0, 1):
            assert (
                one.variant(tap, rank=rank).tolist()
                == file[f"ranks/{rank}/samples/0/taps/{tap}"][()].tolist()
            )


def test_a_dict_keeps_its_values_and_its_rerun_works_from_any_folder(from_dict, lockstep):
    plain, shift = from_dict
    assert (plain.id, plain.status) == ("case/seed=3,dtype=float32,batch=2", "pass"), str(from_dict)
    assert from_dict.folder.parent.name == "results"
    assert shift.metrics()["zeros"].relative_error == math.inf
    planned = subprocess.run(
        plain.rerun.replace(" run ", " plan "),
        shell=True,
        cwd="/",
        capture_output=True,
        text=True,
        check=False,
    )
    assert (planned.returncode, plain.id in planned.stdout) == (0, True), planned.stderr


def test_every_kind_of_tensor_loads(from_dict):
    one = from_dict.combinations[0]
    loaded = {tap: one.variant(tap, 1) for tap in one.metrics()}
    dtypes = {torch.float32, torch.float16, torch.bool, torch.int64, torch.complex64}
    assert {each.dtype for each in loaded.values()} == dtypes
    for tap, found in loaded.items():
        assert torch.equal(found, stored(one.folder, recorded(one)["activations"], tap, 1))


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        (example_case("demo", stor="all"), {}, "unknown key 'stor'.*did you mean 'store'"),
        (example_case("demo", timeout=-math.inf), {}, r"'timeout'.*-\.inf"),
        ({"model": {"python": torch.nn.Linear}}, {}, r"case\['model'\]\['python'\] has the type type"),
        ("absent.yaml", {}, "absent.yaml: error: cannot read the case"),
        ("", {}, "a case is a path, a list of paths or a dict"),
        ([], {}, "cases is required"),
        (ROOT / "cases/demo.yaml", {"only": "tp=9"}, "'tp=9' matches no combination"),
        (ROOT / "cases/demo.yaml", {"ranks": 0}, "--ranks must be at least 1"),
        (ROOT / "cases/demo.yaml", {"set": ["store=all"]}, "set takes a dict"),
        (ROOT / "cases/demo.yaml", {"resume": True}, "resume needs out"),
    ],
)
def test_bad_input_raises_and_leaves_nothing(tmp_path, monkeypatch, case, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(LockstepError, match=message):
        run(case, **options)
    assert not list(tmp_path.iterdir())


def test_an_earlier_run_in_the_folder_is_not_taken_for_the_result(faulty):
    with pytest.raises(LockstepError, match="already holds a run"):
        run(ROOT / "cases/demo.yaml", out=faulty.folder)


@pytest.mark.parametrize(("skip_wide", "status"), [(False, "not_run"), (True, "skipped")])
def test_a_run_that_tested_nothing_is_false(tmp_path, skip_wide, status):
    result = run(
        ROOT / "cases/demo.yaml", only=f"{ONE_RANK},tp=2", ranks=1, skip_wide=skip_wide, out=tmp_path
    )
    (one,) = result
    assert (one.status, bool(one), bool(result)) == (status, False, False)
    for read in (one.metrics, lambda: one.variant("output")):
        with pytest.raises(LockstepError, match=f"status is {status}"):
            read()


def test_a_folder_opens_with_the_same_results(faulty):
    assert open_run(faulty.folder) == faulty
    old = open_run(ROOT / "tests/data/run-0.1.0").combinations[0]
    expected = stored(old.folder, recorded(old)["activations"], "output[0]", 0)
    assert torch.equal(old.variant("output[0]"), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "not a finished run"),
        ("{", "damaged"),
        ('{"schema": 1}', "damaged"),
        ('{"schema": 2}', "newer"),
    ],
)
def test_a_folder_without_results_is_an_error(tmp_path, text, message):
    if text:
        (tmp_path / "run.json").write_text(text)
    with pytest.raises(LockstepError, match=message):
        open_run(tmp_path)


@pytest.mark.parametrize(
    ("packages", "program"),
    [
        ("python", "build/bin/lockstep"),
        ("share/lockstep/python", "bin/lockstep"),
        ("lib/python3.12/site-packages", "bin/lockstep"),
        ("target", "target/bin/lockstep"),
    ],
)
def test_each_layout_names_its_own_program(tmp_path, packages, program):
    shutil.copytree(ROOT / "python/lockstep", tmp_path / packages / "lockstep")
    (tmp_path / "dev").touch()
    env = {"PYTHONPATH": str(tmp_path / packages), "PATH": str(BINARY.parent)}
    command = [sys.executable, "-c", "import lockstep; lockstep.run('a.yaml')"]
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert f"the lockstep program is not at {tmp_path / program};" in done.stderr


def test_ids_come_from_a_file_and_an_empty_one_does_not_select_everything(lockstep, tmp_path):
    case, ids = write_case(tmp_path, example_case("demo"), "demo"), tmp_path / "ids"
    assert "cannot read" in lockstep("plan", case, "--only-from", ids).stderr
    ids.write_text("\n")
    assert "found no id" in lockstep("plan", case, "--only-from", ids).stderr
    ids.write_text(f"{FAULT}\n\n{ONE_RANK}")
    planned = json.loads(lockstep("plan", case, "--only-from", ids, "--json").stdout)["combinations"]
    assert [each["id"] for each in planned] == ["demo/seed=0,dtype=float32,batch=2", FAULT]
