"""The Python worker: the case keys that configure it, and how it handles failing user code."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import h5py
import jsonschema
import numpy as np
import pytest
import torch
from conftest import BINARY, ROOT, TIMEOUT_SECONDS, environment, write_case
from python_cases import first_tap, run_together, share_compared, toy
from safetensors.torch import save_file

X = {"x": {"shape": ["batch", 5, 8]}}
IDS = {"ids": {"shape": ["batch", 5], "integers": [0, 20]}}
TIED = {
    "head.weight": torch.linspace(-1, 1, 160).view(20, 8).sin(),
    "norm.weight": torch.linspace(1, 2, 8),
    "norm.bias": torch.linspace(0, 1, 8),
    "offset": torch.linspace(-3, 0, 8),
}
RENAME = {f"layers.{letter}": str(index) for index, letter in enumerate("abcd")}


def case(python="Mlp", inputs=X, matrix=None, model=None, **rest):
    model = {"python": toy(python), **(model or {})}
    return {"model": model, "inputs": inputs, "matrix": matrix or {"batch": 2}, **rest}


def misbehaving(*failures):
    layouts = [{"tp": 2, "options": {"how": how}} for how in failures]
    return case(model={"parallelize": toy("misbehave")}, matrix={"layout": layouts})


@pytest.fixture(scope="module")
def imports(tmp_path_factory):
    return tmp_path_factory.mktemp("imports") / "log"


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory, imports):
    weights = tmp_path_factory.mktemp("weights")
    save_file(TIED, weights / "tied.safetensors")
    save_file({"stray": torch.ones(2), "offset": torch.ones(3)}, weights / "misfit.safetensors")
    chain = {"python": "chain", "model": {"call": toy("positional")}}
    renamed = {"model": {"python": toy("Renamed")}}
    patches = {
        "global": {"python": toy("rescale_every_model")},
        "idle": {"python": toy("do_nothing")},
        "trusted": {"use": "idle", "unverifiable": True},
        "times_one": {"python": toy("rescale_if_asked")},
        "times_two": {"use": "times_one", "env": {"TOY_SCALE": 2, "TOY_IMPORTS": ""}},
    }
    cases = {
        "a-misbehaving": misbehaving(
            "raise", "raise_early", "exit", "die", "chatter", "gather_early", "send_early"
        ),
        "patched": case(patches=patches, matrix={"patch": [*patches, "none"]}),
        "silent": case(model={"parallelize": toy("do_nothing")}, matrix={"layout": {"tp": 2}}),
        "set-up": case(
            "sharded_from_the_start", model={"setup": toy("remember_mesh")}, matrix={"layout": {"tp": 2}}
        ),
        "noisy": case(model={"call": toy("add_noise")}, matrix={"batch": 1}),
        "made": case(inputs=toy("make_inputs"), matrix={"batch": 2, "dtype": "bfloat16"}),
        "made-carelessly": case(inputs=toy("careless_inputs")),
        "selected": case(taps=["norm#2", "down"], check={"rule": "allclose"}),
        "tied": case("Tied", IDS, {"batch": 2, "dtype": "bfloat16"}),
        "own": case("Tied", IDS, model={"weights": "own"}),
        "random": case("ShowsWeights", matrix={"batch": 1}),
        "checkpoint": case("Tied", IDS, model={"weights": str(weights / "tied.safetensors")}),
        "misfit": case("Tied", IDS, model={"weights": str(weights / "misfit.safetensors")}),
        "renamed": case(**chain, reference=renamed | {"rename": RENAME}),
        "not-renamed": case(**chain, reference=renamed),
        "wide-reference": case(
            model={"parallelize": toy("shard")}, reference={"layout": {"tp": 2}}, taps=["reduce"]
        ),
        "bulky": case(
            "Bulky",
            {"x": {"shape": ["batch", 4, 600_000], "uniform": [0, 1]}},
            {"layout": {"sp": 2}},
            {"parallelize": toy("shard_lopsidedly")},
            check={"rule": "allclose"},
        ),
        "z-threaded": case(
            model={"env": {"TOY_THREAD": 1, "TOY_IMPORTS": ""}, "call": toy("call_with_thread")},
            check={"rule": "allclose"},
        ),
        "z-no-interpreter": case(model={"interpreter": "/no/such/python"}),
        "z-not-python": case(model={"interpreter": "false"}),
        "z-no-package": case(model={"python": "no_such_package.nets:Net"}),
    }
    return run_together(run_case, tmp_path_factory, cases, TOY_IMPORTS=str(imports))


def failure_of(run, how):
    return run.one(case="a-misbehaving", layout={"tp": 2, "options": {"how": how}})


def assert_error(combination, *parts):
    assert combination["status"] == "error"
    for part in parts:
        assert part in combination["reason"]


def stored(run, combination, file, path):
    with h5py.File(run.folder / combination[file]) as activations:
        return activations[f"samples/0/{path}"][()], activations[f"samples/0/{path}"].id.get_type().get_size()


def test_one_rank_raising_while_the_other_waits_is_an_error(run):
    assert_error(
        failure_of(run, "raise"), "on rank 1: ValueError: no luck on two lines", "in raise_deep: raise"
    )
    assert_error(failure_of(run, "raise_early"), "on rank 0: ValueError: no luck")
    assert_error(failure_of(run, "exit"), "SystemExit")
    logs = [file.read_text(errors="replace") for file in run.folder.rglob("*.log")]
    assert any("Traceback (most recent call last)" in log and "in forward" in log for log in logs)


def test_a_worker_that_dies_is_a_crash_and_not_its_peers_error(run):
    combination = failure_of(run, "die")
    assert combination["status"] == "crashed"
    assert "the Python worker of rank 1 was killed by signal 9" in combination["reason"]


def test_no_failure_causes_a_relaunch_or_a_second_import(run, imports):
    assert run.report["environment"]["launches"] == 1
    assert len(imports.read_text().split()) == run.report["environment"]["ranks"] == 2


def test_a_thread_that_an_import_starts_is_not_lost_to_a_fork(run):
    assert share_compared(run.one(case="z-threaded")) == 1


def test_the_result_fits_its_schema_and_names_the_environment(run):
    jsonschema.validate(run.report, json.loads((ROOT / "schemas/run.schema.json").read_text()))
    assert run.report["environment"]["python"][0]["packages"] == {"torch": torch.__version__}


def test_what_a_model_prints_goes_to_the_log(run):
    assert share_compared(failure_of(run, "chatter")) == 1
    assert any(b"chatter" * 20_000 in file.read_bytes() for file in run.folder.rglob("*.log"))


def test_a_flooded_log_keeps_its_start_and_its_end(run_case) -> None:
    patches = {"flood": {"python": toy("flood_and_kill_the_rank")}}
    run = run_case(case(patches=patches, matrix={"patch": "flood"}))
    assert run.one(status="crashed")["reason"].endswith(" | last words")
    log = (run.folder / "logs/rank-0.log").read_bytes()
    assert len(log) <= 16 << 20
    assert b"first words" in log


def test_a_missing_interpreter_or_package_is_named(run):
    assert_error(run.one(case="z-no-interpreter"), "cannot start the interpreter /no/such/python")
    assert_error(run.one(case="z-not-python"), "the interpreter false exited with status 1")
    assert_error(run.one(case="z-no-package"), "No module named 'no_such_package'")


def test_a_patch_that_changes_its_process_reaches_no_other_run(run):
    assert first_tap(run.one(case="patched", patch="global")) == "output"
    assert first_tap(run.one(case="patched", patch="times_two")) == "gather"
    for patch in ("none", "times_one"):
        assert share_compared(run.one(case="patched", patch=patch)) == 1


def test_a_patch_or_layout_without_effect_does_not_pass(run):
    assert_error(run.one(case="patched", patch="idle"), "the patch 'idle' changed nothing")
    assert run.one(case="patched", patch="trusted")["status"] == "pass"
    assert_error(run.one(case="silent"), "issued no collective")


def test_setup_gets_the_mesh(run):
    assert share_compared(run.one(case="set-up")) == 1


def test_a_forward_that_draws_random_numbers_is_not_repeatable(run):
    assert run.one(case="noisy")["first_divergence"]["kind"] == "nondeterminism"


def test_inputs_from_a_function_are_stored_and_widened_for_the_oracle(run):
    combination = run.one(case="made")
    assert share_compared(combination) == 1
    made = torch.randn(5, 8, generator=torch.Generator().manual_seed(0)).bfloat16().float().numpy()
    for file, size in (("reference", 2), ("oracle", 4)):
        values, stored_size = stored(run, combination, file, "inputs/x")
        assert stored_size == size
        np.testing.assert_array_equal(values[0], made)


def test_inputs_that_depend_on_the_batch_are_rejected(run):
    assert_error(run.one(case="made-carelessly"), "another 'x' in a batch than alone")


def test_only_the_selected_taps_are_taken(run):
    with h5py.File(run.folder / run.one(case="selected")["activations"]) as file:
        assert set(file["samples/0/taps"]) == {"norm#2", "down", "output"}


def test_weights_stay_tied_and_the_oracle_gets_the_rounded_ones(run):
    combination = run.one(case="tied")
    assert share_compared(combination) == share_compared(run.one(case="own")) == 1
    rounded, wide = (stored(run, combination, file, "taps/embed") for file in ("reference", "oracle"))
    assert (rounded[1], wide[1], stored(run, combination, "reference", "taps/norm")[1]) == (2, 4, 4)
    np.testing.assert_array_equal(rounded[0], wide[0])


def test_random_weights_fill_running_statistics_and_scale_stacks_by_one_matrix(run) -> None:
    def shown(name: str) -> np.ndarray:
        return stored(run, run.one(case="random"), "reference", f"taps/show.{name}")[0]

    assert shown("stack").std() == pytest.approx(32**-0.5, rel=0.05)
    assert [shown(name).std() for name in ("conv", "normed")] == pytest.approx([1 / 32] * 2, rel=0.05)
    assert (shown("mean").min(), shown("mean").max()) == pytest.approx((-0.35, 0.35), abs=0.03)
    assert (shown("variance").min(), shown("variance").max()) == pytest.approx((0.5, 1.5), abs=0.03)
    assert set(shown("table").flat) == {3}


def test_a_checkpoint_fills_parameters_and_buffers(run):
    combination = run.one(case="checkpoint")
    ids = torch.from_numpy(stored(run, combination, "activations", "inputs/ids")[0])
    x = TIED["head.weight"][ids] + TIED["offset"]
    expected = torch.layer_norm(x, [8], TIED["norm.weight"], TIED["norm.bias"]) @ TIED["head.weight"].T
    np.testing.assert_allclose(stored(run, combination, "activations", "taps/output")[0], expected, atol=1e-5)


def test_a_checkpoint_that_does_not_fit_is_an_error(run):
    assert_error(run.one(case="misfit"), "3 weights missing", "(stray)", "offset is [3] instead of [8]")


def test_a_reference_with_other_names_needs_them_mapped(run):
    assert share_compared(run.one(case="renamed")) == 1
    assert_error(
        run.one(case="not-renamed"), "only in the reference (layers.a.bias", "only in the subject (0.bias"
    )


def test_the_reference_may_take_several_ranks(run):
    assert share_compared(run.one(case="wide-reference")) == 1


def test_ranks_whose_taps_differ_in_size_do_not_deadlock(run):
    assert share_compared(run.one(case="bulky")) == 1


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_no_worker_outlives_its_run(run, imports, tmp_path):
    wait_until(lambda: not any(is_running(pid) for pid in imports.read_text().split()))

    pids = tmp_path / "pids"
    command = [BINARY, "run", write_case(tmp_path, misbehaving("hang")), "--out", tmp_path / "run"]
    with subprocess.Popen(
        command, env=environment({"TOY_PIDS": str(pids)}), stdout=subprocess.DEVNULL
    ) as process:
        try:
            wait_until(lambda: process.poll() is not None or (pids.exists() and "\n" in pids.read_text()))
            workers = pids.read_text().split()
            assert all(is_running(pid) for pid in workers)
        finally:
            os.kill(process.pid, signal.SIGKILL)
    wait_until(lambda: not any(is_running(pid) for pid in workers))


def test_a_size_mismatch_that_aborts_gloo_names_both_sizes(run, lockstep):
    aborted = run.one(case="a-misbehaving", layout={"tp": 2, "options": {"how": "gather_early"}})
    assert aborted["status"] == "crashed"
    assert "(SIGABRT): [enforce fail at" in aborted["reason"]
    (parting,) = aborted["hang"]["partings"]
    assert [each["call"]["sizes"] for each in parting["calls"]] == ["float32[4]", "float32[8]"]
    assert "dist.all_gather_into_tensor(torch.empty(" in lockstep("explain", run.folder, aborted["id"]).stdout


def test_a_send_and_a_receive_are_shown_with_their_tag(run):
    aborted = run.one(case="a-misbehaving", layout={"tp": 2, "options": {"how": "send_early"}})
    (parting,) = aborted["hang"]["partings"]
    sizes = [each["call"]["sizes"] for each in parting["calls"]]
    assert sizes == ["float32[8] with tag 7", "float32[4] with tag 7"]


def test_a_hang_is_a_timeout_that_places_each_rank_and_ends_the_worker(run_case, lockstep, tmp_path):
    pids = tmp_path / "pids"
    run = run_case(misbehaving("wait_later") | {"timeout": 5}, env={"TOY_PIDS": str(pids)})
    jsonschema.validate(run.report, json.loads((ROOT / "schemas/run.schema.json").read_text()))
    hung = run.one()
    assert hung["status"] == "timeout"
    assert "rank 1 was in no collective after down (at toys.py:" in hung["reason"]
    waiting, sleeping = hung["hang"]["ranks"]
    assert (waiting["state"], waiting["code"]) == ("waiting", "return functional.wait_tensor(total)")
    assert waiting["call"]["code"].startswith("total = functional.all_reduce(")
    assert (sleeping["state"], sleeping["call"]) == ("running", None)
    assert Path(sleeping["file"]).read_text().splitlines()[sleeping["line"] - 1] == "    time.sleep(3600)"
    found = json.loads(lockstep("explain", run.folder, hung["id"], "--json").stdout)
    assert (found["lines"][0]["code"], found["lines"][0]["state"]) == (waiting["call"]["code"], "differs")
    explained = found["text"]
    assert "with an unmatched all_reduce of float32[1, 5, 8] in group world of ranks 0, 1" in explained
    assert "time.sleep(3600)" in explained
    wait_until(lambda: not any(is_running(pid) for pid in pids.read_text().split()))


def test_the_example_passes_locates_its_fault_and_is_not_resumed_once_edited(run_case, lockstep, tmp_path):
    example = shutil.copytree(ROOT / "examples/own-model", tmp_path / "example")
    faulty = {"tp": 2, "options": {"forget_bias": True}}
    flags = ["--set", f"matrix.layout={json.dumps([{}, {'tp': 2}, faulty])}"]
    run = run_case(example / "case.yaml", *flags)
    for combination in run.combinations:
        if combination["layout"] == faulty:
            assert first_tap(combination) == "blocks.0.down"
        else:
            assert share_compared(combination) == 1

    (example / "sharding.py").write_text("def shard(model, mesh, options): ...\n")
    resumed = lockstep("run", example / "case.yaml", *flags, "--out", run.folder, "--resume")
    assert resumed.code == 2
    assert "sharding.py" in resumed.stderr
