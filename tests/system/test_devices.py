"""Choosing a device, running out of memory, and `lockstep doctor`. Any GPUs are hidden."""

import json
import resource
import socket
import subprocess
import sys

import pytest
from conftest import BINARY, ROOT, TIMEOUT_SECONDS, environment, example_case, write_case
from live_run import AS_ROOT, mpirun
from namespaces import require

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
COLLECTIVES = ["all_reduce", "reduce_scatter", "all_gather", "all_to_all", "rotate"]
STAND_INS = BINARY.parents[1] / "lib/stand-ins"
OWN_MODEL = ROOT / "examples/own-model/case.yaml"


@pytest.fixture
def four_gpus():
    """Variables that load a driver which only lists its GPUs."""
    require("ls", STAND_INS / "libcuda.so.1")
    return {"LD_LIBRARY_PATH": str(STAND_INS)}


def failures(diagnosis):
    return {check["name"]: check["problem"] for check in diagnosis["checks"] if not check["ok"]}


def test_doctor_lists_the_ranks_and_checks_each_collective(lockstep):
    result = lockstep("doctor", "--ranks", 3, "--json", env=NO_GPU)
    diagnosis = json.loads(result.stdout)
    assert (result.code, diagnosis["schema"], diagnosis["ok"], failures(diagnosis)) == (0, 1, True, {})
    assert [check["name"] for check in diagnosis["checks"]][-5:] == COLLECTIVES
    seats = [(each["rank"], each["host"], each["device"], each["backend"]) for each in diagnosis["ranks"]]
    assert seats == [(rank, socket.gethostname(), "cpu", "mpi") for rank in range(3)]
    assert "has no GPU" in diagnosis["ranks"][0]["why_cpu"]


def test_doctor_under_mpirun_uses_those_ranks_and_prints_once():
    done = subprocess.run(
        [*mpirun(3), BINARY, "doctor", "--json"],
        env=environment(AS_ROOT | NO_GPU),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=True,
    )
    diagnosis = json.loads(done.stdout)
    assert (diagnosis["ok"], diagnosis["launcher"], len(diagnosis["ranks"])) == (True, "outer", 3)


def test_doctor_fails_without_the_device_and_still_checks_the_rest(lockstep):
    result = lockstep("doctor", "--device", "cuda", env=NO_GPU)
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert result.code == 3
    (failure,) = [line for line in lines if "FAILED" in line]
    assert failure.startswith("device FAILED: cannot run on CUDA, because rank 0 on")
    assert f"1 {socket.gethostname()} cpu" in lines
    assert "all_to_all ok" in lines


@pytest.mark.parametrize(
    ("script", "problem", "output"),
    [
        (None, "cannot start srun", ""),
        ("echo no such partition >&2; exit 1", "the launcher exited with status 1", "no such partition"),
        ("exit 0", "the ranks left before they were done", ""),
    ],
)
def test_doctor_reports_a_launcher_that_starts_nothing(lockstep, tmp_path, script, problem, output):
    if script:
        (tmp_path / "srun").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "srun").chmod(0o755)
    result = lockstep("doctor", "--launcher", "srun", env={"PATH": str(tmp_path)})
    assert result.code == 3
    assert f"FAILED: {problem}" in result.stdout
    assert output in result.stdout


def test_cuda_without_a_gpu_is_one_message(run_case):
    run = run_case(example_case(), "--device", "cuda", env=NO_GPU)
    assert run.code == 2
    assert run.output.count("cannot run on CUDA, because rank 0 on") == 1
    assert "launching again" not in run.output
    assert not run.folder.exists()


def test_running_out_of_memory_is_an_error_and_the_sweep_goes_on(tmp_path):
    case = example_case(
        # Its second weight alone takes 21 GB.
        presets={"huge": {"config": {"num_attention_heads": 3200}}, "small": {}},
        matrix={"preset": ["huge", "small"], "layout": [{"tp": 2}]},
        reference={"device": "cpu", "layout": {"tp": 2}},
    )
    limit = 16 << 30
    done = subprocess.run(
        [BINARY, "run", write_case(tmp_path, case), "--out", tmp_path / "run", "--device", "cpu", "--json"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit)),
        env=environment(),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=False,
    )
    assert done.returncode == 3, done.stderr
    report = json.loads(done.stdout)
    huge, small = report["combinations"]
    assert (huge["status"], small["status"]) == ("error", "pass")
    assert "out of host memory; try `reference: {layout: {tp: N}}`" in huge["reason"]
    assert report["environment"]["devices"] == ["cpu", "cpu"]


def test_a_run_that_began_on_gpus_does_not_go_on_without_them(lockstep, run_case):
    run = run_case(example_case(matrix={"layout": [{}, {"tp": 2}]}), "--ranks", 1, env=NO_GPU)
    assert sorted(run.statuses.values()) == ["not_run", "pass"]
    (journal,) = run.folder.glob("journal/*/rank-0.jsonl")
    journal.write_text(journal.read_text().replace('"device":"cpu"', '"device":"cuda:0"'))

    resumed = lockstep("run", run.case_file, "--out", run.folder, "--resume", env=NO_GPU)
    assert resumed.code == 3
    assert "cannot run on CUDA" in resumed.stderr
    assert sorted(run.statuses.values()) == ["not_run", "pass"]


@pytest.mark.parametrize(
    ("case", "whose"), [(OWN_MODEL, f"the torch of {sys.executable}"), (ROOT / "cases/demo.yaml", "LibTorch")]
)
def test_a_gpu_that_torch_cannot_use_is_not_chosen(run_case, four_gpus, case, whose):
    run = run_case(case, "--only", "*float32,batch=2,tp=2", env=four_gpus)
    environment = run.report["environment"]
    assert (run.code, environment["devices"]) == (0, ["cpu", "cpu"])
    assert f"{whose} is a CPU-only build, or needs a newer NVIDIA driver" in environment["why_cpu"]


def test_the_ranks_of_a_python_model_choose_gpus_without_using_them(run_case, four_gpus, tmp_path):
    # It says that its torch has CUDA, and then starts no worker.
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\n")
    python.chmod(0o755)
    run = run_case(OWN_MODEL, "--device", "cuda", env=four_gpus | {"LOCKSTEP_PYTHON": str(python)})
    environment = run.report["environment"]
    assert (environment["devices"], environment["backend"]) == (["cuda:0", "cuda:1"], "nccl")
    uuid = "GPU-00000000-0000-0000-0000-0000000000a1"
    assert environment["gpus"][1] == {"name": "Stand-in", "uuid": uuid, "memory": 80_000_000_000}


@pytest.mark.parametrize("layout", [{}, {"tp": 2}])
def test_an_error_that_breaks_the_device_costs_only_its_own_run(run_case, tmp_path, layout):
    (tmp_path / "fail").touch()
    case = example_case(
        matrix={"seed": [0, 1, 2, 3], "batch": 2, "layout": layout}, reference={"layout": layout}
    )
    env = {
        "LD_PRELOAD": str(STAND_INS / "libfailing-linear.so"),
        "LOCKSTEP_TEST_FAILURE": str(tmp_path / "fail"),
    }
    run = run_case(case, "--device", "cpu", "--ranks", layout.get("tp", 1), env=env)
    assert sorted(run.statuses.values()) == ["error", "pass", "pass", "pass"], run.output
    assert "an illegal memory access" in run.one(status="error")["reason"]
    # With two ranks, the other one is stuck in a collective, which also ends the launch.
    assert layout or "could no longer use its device after an error" in run.output
    assert run.report["environment"]["launches"] == 2
