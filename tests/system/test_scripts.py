"""`model.command`: unedited scripts that make their own process groups, weights and inputs."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from conftest import ROOT, write_case
from python_cases import SCRIPTS, diffusers_release, first_tap, release, run_together, share_compared

MASK_BUG = "transformer_blocks.0.attn.to_out.0"
RIGHT_WAYS = ["strided_samples", "micro_batches", "stages"]
WRONG_WAYS = ["swapped_in_script", "swapped_in_model", "unreduced", "unloaded", "idle", "raises", "segfault"]


def script(*words, **keys):
    return {"command": ["python", *words], "folder": str(SCRIPTS), **keys}


def inline(code, *words, **keys):
    return {"model": script("-c", code, *words), **keys}


def flags(*names):
    return {name: {"args": [name], "unverifiable": True} for name in names}


def stored(run, combination, tap, side="activations"):
    with h5py.File(run.folder / combination[side]) as file:
        return np.array(file[f"samples/0/taps/{tap}"])


def test_the_example_passes_and_its_planted_bug_is_found(run_case, lockstep):
    run = run_case(ROOT / "examples/own-script/case.yaml")
    assert run.code == 0, run.output
    right, wrong = run.one(patch="none"), run.one(patch="no_gather")
    assert (share_compared(right), right["basis"]["noise"]) == (1, {"oracle": 3 * 13, "jitter": 0})
    assert (wrong["status"], wrong["first_divergence"]["kind"]) == ("xfail", "logic")
    assert "blocks.1.1.to_qkv#3" in lockstep("trace", run.folder, wrong["id"]).stdout
    assert (run.folder / "report.html").exists()


@pytest.fixture(scope="module")
def layouts(run_case):
    ways = [*RIGHT_WAYS, *WRONG_WAYS]
    matrix = {"patch": ways, "layout": {"sp": 2}}
    return run_case({"model": script("layouts.py"), "patches": flags(*ways), "matrix": matrix})


@pytest.mark.parametrize("way", RIGHT_WAYS)
def test_a_right_layout_passes_with_every_tap(layouts, way):
    assert share_compared(layouts.one(patch=way)) == 1


def test_the_stored_output_is_what_pytorch_computes(layouts, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    from toy import Net

    torch.manual_seed(0)
    expected = Net()(torch.randn(4, 12, 8)).detach().numpy()
    for side in ("reference", "activations"):
        found = stored(layouts, layouts.one(patch="strided_samples"), "output", side)
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("way", "tap", "reason"),
    [
        ("swapped_in_script", "result", "noise ratio"),
        ("swapped_in_model", "output", "its rows are right, but in other places"),
        ("unreduced", "output", "it agrees only when summed over the ranks"),
        ("unloaded", "blocks.1.up", "the weight blocks.1.up.weight differs from the reference's on rank 1"),
    ],
)
def test_a_wrong_layout_is_located(layouts, way, tap, reason):
    combination = layouts.one(patch=way)
    assert first_tap(combination) == tap
    assert reason in combination["reason"]


@pytest.mark.parametrize(
    ("way", "status", "reason"),
    [
        ("idle", "error", "the layout sp=2 issued no collective inside the model"),
        ("raises", "error", "on rank 1: the script failed: ValueError: no such prompt | layouts.py:"),
        ("segfault", "crashed", "on rank 1: the script was killed by signal 11"),
    ],
)
def test_a_rank_that_fails_or_does_nothing_is_named(layouts, way, status, reason):
    combination = layouts.one(patch=way)
    assert combination["status"] == status
    assert combination["reason"].startswith(reason)


def test_ddp_and_fsdp2_are_compared_before_the_first_optimiser_step(run_case):
    run = run_case(
        {
            "model": script("train.py", "--dtype", "{dtype}", "--fsdp", "{fsdp}"),
            "backward": True,
            "patches": {"no_sync": {"args": ["--no-sync"]}},
            "matrix": {
                "patch": ["none", "no_sync"],
                "layout": [{"dp": 2}, {"fsdp": 2}],
                "exclude": [{"patch": "no_sync", "layout": {"fsdp": 2}}],
            },
        }
    )
    for combination in run.select(patch="none"):
        assert share_compared(combination) == 1
        assert stored(run, combination, "grad:blocks.0.up.weight").shape == (32, 16)
    unsynchronised = run.one(patch="no_sync")
    assert first_tap(unsynchronised).startswith("grad:head.")
    assert "it is not averaged over dp" in unsynchronised["reason"]


def test_several_models_are_named_by_their_classes(run_case, lockstep):
    run = run_case({"model": script("several.py"), "matrix": {"layout": {"sp": 2}}})
    assert share_compared(run.one()) == 1
    taps = {
        each["tap"]
        for each in json.loads(lockstep("trace", run.folder, run.one()["id"], "--json").stdout)["taps"]
    }
    assert taps >= {
        "Encoder.0",
        "output:Encoder",
        "Net.blocks.1.up#2",
        "output:Net#2",
        "Codec.decoder.1",
        "output:Codec",
        "Softmax",
    }


@pytest.mark.skipif(torch.version.cuda is not None, reason="with a CUDA build, diffusers asks for a GPU")
def test_the_ulysses_of_diffusers_and_cache_dit_in_bfloat16(run_case, tmp_path_factory):
    matrix = {"dtype": "bfloat16", "layout": {"ulysses": 2}}
    cases = {
        "mask-bug": {
            "model": script("qwen.py", env={"PYTHONPATH": diffusers_release("0.38.0")}),
            "matrix": matrix,
        },
        "right": {
            "model": script("qwen.py", "--no-mask", env={"PYTHONPATH": release("cache-dit", "1.5.3")}),
            "patches": flags("--cache-dit"),
            "matrix": matrix | {"patch": ["none", "--cache-dit"]},
        },
    }
    run = run_together(run_case, tmp_path_factory, cases)
    assert first_tap(run.one(case="mask-bug")) == MASK_BUG
    assert run.one(case="mask-bug")["python"]["packages"]["diffusers"] == "0.38.0"
    assert [share_compared(each) for each in run.select(case="right")] == [1, 1]


PLAIN = "import sys, torch; torch.manual_seed(0); torch.nn.Linear(8, 8)(torch.randn(9, 8))"
WORDS = ["two words", "$(touch injected); `ls` *", "", "{{seed}}", '{"a": {ranks}}']
NOTE_START = (
    "; import json, os; json.dump([sys.argv[2:], os.getcwd(), dict(os.environ)], open(sys.argv[1], 'w'))"
)
# The store must listen (state 0A) on the loopback address, and on another port than the script's.
FIXED_PORT = """
import os, torch.distributed as dist
listening = " 0100007F:%04X 00000000:0000 0A " % int(os.environ["MASTER_PORT"])
os.environ["MASTER_PORT"] = "1"
for _ in range(2):
    dist.init_process_group("gloo")
    assert listening in open("/proc/net/tcp").read()
    dist.destroy_process_group()
"""
EXACT = {"check": {"rule": "bitwise"}}


@pytest.fixture(scope="module")
def odd(run_case, tmp_path_factory):
    note = tmp_path_factory.mktemp("note") / "start.json"
    shell = f"python -c 'import torch' && {sys.executable} -c '{PLAIN}'"
    cases = {
        "words": inline(PLAIN + NOTE_START, str(note), *WORDS, **EXACT),
        "shell": {"model": {"command": ["sh", "-c", shell]}, **EXACT},
        "no-effect": inline(PLAIN, patches={"x": {"args": ["-x"]}}, matrix={"patch": "x"}, **EXACT),
        "other-seed": inline(
            PLAIN.replace("seed(0)", "seed(len(sys.argv))"),
            patches=flags("x"),
            matrix={"patch": "x"},
            **EXACT,
        ),
        "fixed-port": inline(PLAIN + FIXED_PORT, **EXACT),
        "no-module": inline("print('hello')"),
        "usage": inline("import argparse; argparse.ArgumentParser().parse_args()", "--fast"),
        "fails-last": inline(PLAIN + "; sys.exit(7)"),
        "no-program": {"model": {"command": ["no-such-program"]}},
        "unseeded": inline(PLAIN.replace("manual_seed(0)", "seed()")),
        "other-dtype": inline(PLAIN, matrix={"dtype": "bfloat16"}),
    }
    return run_together(run_case, tmp_path_factory, cases, "--ranks", 2), note


def test_a_script_gets_its_words_unchanged_and_the_variables_of_torchrun(odd):
    run, note = odd
    assert run.one(case="words")["status"] == "pass"
    words, folder, variables = json.loads(note.read_text())
    assert (words, folder) == ([*WORDS[:3], "{seed}", '{"a": 1}'], str(SCRIPTS))
    assert [variables[name] for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")] == list(
        "0101"
    )
    assert not [name for name in variables if name.startswith(("OMPI_COMM_WORLD", "PMIX_"))]


def test_other_weights_are_named_first_and_explain_writes_a_case(odd, lockstep):
    combination = odd[0].one(case="other-seed")
    assert combination["reason"].startswith("the weight weight differs from the reference's, like bias; ")
    result = lockstep("explain", odd[0].folder, combination["id"], "--steps=shrink")
    assert (result.code, "It diverges at output" in result.stdout) == (0, True), result.output


@pytest.mark.parametrize("name", ["shell", "fixed-port"])
def test_a_script_may_be_started_by_a_shell_or_choose_its_port(odd, name):
    assert share_compared(odd[0].one(case=name)) == 1


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("no-effect", "the patch 'x' changed nothing"),
        ("no-module", "the script called no module"),
        ("usage", "the script exited with status 2; its last output was: -c: error: unrecognized arguments"),
        ("fails-last", "the script exited with status 7"),
        ("no-program", "cannot start 'no-such-program'"),
        ("unseeded", "the script isn't seeded: two runs of the reference have other weights (weight, bias)"),
        ("other-dtype", "the script computes in float32, but matrix.dtype is bfloat16"),
    ],
)
def test_a_script_that_tests_nothing_is_an_error_that_says_why(odd, name, reason):
    combination = odd[0].one(case=name)
    assert combination["status"] == "error"
    assert reason in combination["reason"]


def test_a_script_that_hangs_times_out_and_is_ended(run_case, tmp_path):
    hangs = f"import os, signal, time; open('{tmp_path}/pid', 'w').write(str(os.getpid())); "
    hangs += "signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(1000)"
    run = run_case({"model": {"command": ["sh", "-c", 'python -c "$0"; true', hangs]}, "timeout": 3, **EXACT})
    assert run.code == 3
    assert "timed out: it was still running after 3 s: rank 0 was at an unknown line" in run.one()["reason"]
    status = Path("/proc", (tmp_path / "pid").read_text(), "status")
    assert not status.exists() or "zombie" in status.read_text()


@pytest.mark.parametrize("command", ["gate", "profile"])
def test_timing_refuses_a_script(lockstep, tmp_path, command):
    case = inline(PLAIN, patches={"x": {"args": ["-x"]}}, matrix={"patch": "x"})
    result = lockstep(command, write_case(tmp_path, case), "--patch", "x")
    assert result.code == 2
    assert "only `lockstep run` takes a 'command'" in result.stderr
