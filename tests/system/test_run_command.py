"""`lockstep run` and `lockstep plan`: flags, output, run.json, and the ways to launch."""

import json
import os
import pty
import shlex
import signal
import subprocess
from pathlib import Path

import jsonschema
import pytest
from conftest import BINARY, ROOT, environment, example_case, write_case
from live_run import AS_ROOT, LiveRun, events, mpirun

FAULT = "fault.mask_not_interleaved"
SMALL = example_case(matrix={"batch": 2, "layout": [{}, {"tp": 2}]})
NARROW = "case/seed=0,dtype=float32,batch=2"
WIDE = NARROW + ",tp=2"
RUN_SCHEMA = json.loads((ROOT / "schemas/run.schema.json").read_text())


@pytest.fixture
def small_case(tmp_path):
    return write_case(tmp_path, SMALL)


@pytest.fixture(scope="module")
def sweep(run_case):
    """A sweep with passes, divergences and skips, with spare ranks, and without HOME as under cron."""
    matrix = {"dtype": ["float32", "bfloat16"], "patch": ["none", FAULT], "layout": [{}, {"ulysses": 2}]}
    flags = ["--ranks", 4, "--set", "matrix.seed=[3, 4]", "--set", "matrix.batch=2"]
    return run_case(example_case(matrix=matrix), *flags, env={"HOME": None})


def test_a_sweep_prints_its_matrix_and_nothing_from_mpi(sweep):
    assert sweep.code == 1, sweep.output
    rows = [line.split() for line in sweep.stdout.splitlines()]
    assert ["patch", "dtype", "1", "rank", "ulysses=2"] in rows
    assert ["none", "bfloat16", "pass", "pass"] in rows
    assert [FAULT, "float32", "skipped", "diverged"] in rows
    assert sweep.stdout.splitlines()[-1].startswith("8 pass, 4 skipped, 4 diverged in ")
    first, *progress = sweep.stderr.splitlines()
    assert first == "Running 16 combinations on 4 ranks"
    assert all("/16 done" in line for line in progress)
    assert "\x1b" not in sweep.output


def test_run_json_follows_its_schema_and_names_real_files(sweep):
    jsonschema.validate(sweep.report, RUN_SCHEMA)
    described = RUN_SCHEMA["definitions"]["combination"]["properties"]
    assert all(each.keys() == described.keys() for each in sweep.combinations)
    half = sweep.one(seed=3, dtype="bfloat16", patch=FAULT, layout={"ulysses": 2})
    assert half["twin"]["id"] == half["id"].replace("bfloat16", "float32")
    files = {half["activations"], half["reference"], half["oracle"], half["twin"]["activations"]}
    assert len(files) == 4
    assert all((sweep.folder / file).is_file() for file in files)
    used = sweep.report["environment"]
    assert (used["launches"], used["devices"]) == (1, ["cpu"] * 4)
    assert used["tolerances"]["case"]["none"]["bfloat16"]["factor"] == 3


def test_every_rank_takes_part(sweep):
    for rank in range(4):
        assert "== case/seed=" in (sweep.folder / f"logs/rank-{rank}.log").read_text()


def test_the_printed_commands_work_in_a_shell(sweep, tmp_path):
    def run_printed(label):
        line = next(each for each in sweep.stdout.splitlines() if each.startswith(f"  {label} "))
        command = line.split(maxsplit=1)[1]
        return subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True, check=False)

    original = sweep.select(status="diverged")[0]
    assert run_printed("rerun").returncode == 1
    (record,) = tmp_path.glob("results/*/run.json")
    (again,) = json.loads(record.read_text())["combinations"]
    assert (again["id"], again["first_divergence"]) == (original["id"], original["first_divergence"])
    assert original["first_divergence"]["tap"] in run_printed("trace").stdout


def test_plan_lists_what_run_does(sweep, lockstep):
    flags = ["--set", "matrix.seed=[3, 4]", "--set", "matrix.batch=2"]
    plan = json.loads(lockstep("plan", *flags, sweep.case_file, "--json").stdout)
    assert [each["id"] for each in plan["combinations"]] == list(sweep.statuses)
    files = list(sweep.folder.glob("activations/**/*.h5"))
    assert (plan["ranks"], plan["runs"]) == (2, len(files))
    assert 0.5 < plan["bytes"] / sum(file.stat().st_size for file in files) < 2
    assert "16 combinations (4 skipped) in 1 case" in lockstep("plan", sweep.case_file, *flags).stdout


def test_too_few_ranks_leave_wide_layouts_not_run(run_case):
    run = run_case(SMALL, "--ranks", 1, "--json")
    assert (run.code, run.statuses) == (3, {NARROW: "pass", WIDE: "not_run"})
    assert run.one(id=WIDE)["reason"] == "it needs 2 ranks, and the run has 1"
    assert json.loads(run.stdout) == run.report


def test_skipping_everything_is_no_pass(run_case):
    run = run_case(SMALL, "--ranks", 1, "--skip-wide", "--only", "*tp=2")
    assert (run.code, run.statuses) == (3, {WIDE: "skipped"})


def test_an_empty_shard_has_its_folder_and_passes(run_case):
    run = run_case(SMALL, "--shard", "1/2")
    assert run.code == 0, run.output
    assert json.loads((run.folder / "shard-1-of-2/run.json").read_text())["combinations"] == []


@pytest.mark.parametrize(("no_color", "coloured"), [(None, True), ("1", False)])
def test_a_terminal_gets_a_bar_and_colour(small_case, tmp_path, no_color, coloured):
    ours, theirs = pty.openpty()
    command = [BINARY, "run", small_case, "--out", tmp_path / "run", "--ranks", "1"]
    env = environment({"TERM": "xterm", "NO_COLOR": no_color})
    subprocess.run(command, stdout=theirs, stderr=theirs, env=env, check=False)
    shown = b""
    while b"results in" not in shown:
        shown += os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert b"\r[" + b"#" * 30 + b"] 2/2 done" in shown
    assert (b"\x1b[32mpass" in shown) == coloured


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--ranks", "0"], "--ranks must be at least 1"),
        (["--ranks", "two"], "--ranks"),
        (["--device", "gpu"], "unknown value 'gpu'"),
        (["--shard", "2/2"], "--shard takes I/N"),
        (["--shard", ""], "--shard"),
        (["--out", ""], "--out"),
        (["--time-limit", "soon"], "--time-limit takes a time"),
        (["--resume"], "--resume needs --out"),
        (["--only", "nothing"], "nothing"),
        (["--set", "matrix.layout=[{tp: 3}]"], "heads"),
        (["--baseline", "old"], "old: error: no such run"),
        (["--out", "case.yaml/run"], "cannot make the folder case.yaml/run: Not a directory"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(lockstep, small_case, flags, message):
    result = lockstep("run", small_case, *flags, cwd=small_case.parent)
    assert (result.code, result.stdout) == (2, "")
    assert result.stderr.count("error:") == 1
    assert message in result.stderr
    assert list(small_case.parent.iterdir()) == [small_case]


def test_help_version_and_unknown_commands(lockstep):
    for command in ("run", "plan"):
        result = lockstep(command, "--help")
        assert result.code == 0
        assert f"lockstep {command} cases/" in result.stdout
    assert lockstep("--version").stdout.startswith("lockstep 0.")
    assert lockstep().code == 2
    result = lockstep("paln")
    assert (result.code, result.stderr) == (
        2,
        "lockstep: error: unknown command 'paln'; did you mean 'plan'?\n",
    )


def test_a_folder_with_other_files_is_not_overwritten(lockstep, tmp_path):
    (tmp_path / "cases").mkdir()
    file = write_case(tmp_path / "cases", SMALL)
    before = file.read_text()
    result = lockstep("run", file, "--out", tmp_path, "--resume")
    assert result.code == 2
    assert "cases already exists" in result.stderr
    assert (file.read_text(), list(tmp_path.iterdir())) == (before, [tmp_path / "cases"])


def test_under_mpirun_it_uses_those_ranks_and_prints_once(small_case, tmp_path):
    run = LiveRun(small_case, tmp_path / "run", under=mpirun(3)).finish()
    assert (run.code, run.statuses) == (0, {NARROW: "pass", WIDE: "pass"})
    assert (run.stderr.count("Running"), run.stdout.count("results in")) == (1, 1)
    assert (run.report["environment"]["launcher"], len(events(run.folder, "joined"))) == ("outer", 3)


@pytest.mark.parametrize("flags", [["--set", "matrix.sede=1"], ["--no-such-flag"]])
def test_under_mpirun_bad_input_is_still_one_message(small_case, tmp_path, flags):
    run = LiveRun(small_case, tmp_path / "run", *flags, under=mpirun(2)).finish()
    assert (run.code, run.output.count(": error:")) == (2, 1), run.output
    assert not run.folder.exists()


def test_under_mpirun_other_commands_act_once(small_case):
    done = subprocess.run(
        [*mpirun(2), BINARY, "plan", small_case, "--json"],
        env=environment(AS_ROOT),
        capture_output=True,
        check=True,
    )
    assert len(json.loads(done.stdout)["combinations"]) == 2


@pytest.mark.parametrize(("rank", "code", "messages"), [("0", 2, 1), ("1", 0, 0)])
def test_a_plain_srun_is_rejected(run_case, rank, code, messages):
    run = run_case(SMALL, env={"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": rank})
    assert (run.code, run.stderr.count("2 separate one-rank jobs")) == (code, messages)
    assert not run.folder.exists()


def with_srun(folder, script):
    """Variables that put a stand-in for srun on the PATH."""
    (folder / "srun").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "srun").chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}", **AS_ROOT}


def test_ranks_that_start_as_separate_jobs_are_rejected(run_case, tmp_path):
    script = f'while [ "${{1#--}}" != "$1" ]; do shift; done; exec {shlex.join(mpirun(1))} "$@"'
    run = run_case(SMALL, "--launcher", "srun", env=with_srun(tmp_path, script))
    assert run.code == 2
    assert "the 2 ranks came up as separate MPI jobs of 1" in run.stderr
    assert not run.folder.exists()


def test_a_failing_launcher_is_quoted_and_not_retried_forever(run_case, tmp_path):
    run = run_case(SMALL, "--launcher", "srun", env=with_srun(tmp_path, "echo no such partition; exit 1"))
    assert (run.code, set(run.statuses.values())) == (3, {"not_run"})
    assert "logs/launcher.log ends: no such partition" in run.stderr
    jsonschema.validate(run.report, RUN_SCHEMA)


def test_a_rank_that_dies_at_start_up_is_reported_although_the_launcher_hangs(
    lockstep, small_case, tmp_path
) -> None:
    # MPI's shared memory is larger than this limit.
    ranks = shlex.join([*mpirun(2), "sh", "-c", 'ulimit -f 2000; exec "$@"', "sh"])
    env = with_srun(tmp_path, f'while [ "${{1#--}}" != "$1" ]; do shift; done; {ranks} "$@"; exec sleep 900')
    run = lockstep("run", small_case, "--out", tmp_path / "run", "--launcher", "srun", env=env)
    assert run.code == 3
    assert "(SIGXFSZ) while starting, because a file exceeded `ulimit -f`" in run.stderr
    doctor = lockstep("doctor", "--launcher", "srun", env=env)
    assert (doctor.code, "(SIGXFSZ)" in doctor.stdout) == (3, True)


def with_stdout(stdout: int, *command: object, **options: bool) -> tuple[int, str]:
    done = subprocess.run(
        [BINARY, *map(str, command)], stdout=stdout, stderr=subprocess.PIPE, text=True, check=False, **options
    )
    return done.returncode, done.stderr


def test_a_failed_write_to_stdout_is_one_error(sweep, tmp_path) -> None:
    message = "lockstep: error: cannot write to standard output: No space left on device\n"
    with Path("/dev/full").open("w") as full:
        for command in (
            ["--version"],
            ["run", "--help"],
            ["init", "flux2"],
            ["completion", "bash"],
            ["plan", sweep.case_file],
            ["report", sweep.folder, "--json", "--out", tmp_path],
        ):
            code, stderr = with_stdout(full.fileno(), *command)
            assert (code, stderr.count("error:"), stderr.endswith(message)) == (3, 1, True), command
    assert (tmp_path / "report.html").exists()


def test_a_closed_pipe_is_not_an_error() -> None:
    read_end, write_end = os.pipe()
    os.close(read_end)
    assert with_stdout(write_end, "init", "flux2") == (-signal.SIGPIPE, "")
    # Python ignores SIGPIPE, and lockstep now inherits that.
    assert with_stdout(write_end, "init", "flux2", restore_signals=False) == (0, "")
    os.close(write_end)
