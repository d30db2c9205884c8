"""Nothing is lost when a rank dies or hangs, or when the run is stopped or killed."""

import json
import os
import random
import re
import signal
import socket
import time
from collections import Counter
from pathlib import Path

import jsonschema
import numpy
import pytest
from conftest import ROOT, example_case, write_case
from live_run import LiveRun, children_of, descendants_of, events, mpirun, state_of, wait_until
from python_cases import toy

RUN_SCHEMA = json.loads((ROOT / "schemas/run.schema.json").read_text())
KILL_POINTS = 50


def slow_case(folder, layouts, **more):
    """A case whose forwards are slow enough for a test to catch a rank in one."""
    case = example_case(matrix={"seed": [0, 1, 2], "batch": 2, "layout": layouts}, taps="blocks", **more)
    case["dims"]["image"] = 1024
    case["inputs"]["img_shapes"] = {"per_sample": [[[1, 32, 32]]]}
    return write_case(folder, case)


def blocking_case(folder):
    """Its combinations can't end until the second file that it returns is gone.

    Stopping a rank would not do: mpirun wakes its ranks up to a second before it ends them.
    """
    hold = folder / "hold"
    hold.touch()
    case = {
        "model": {"python": toy("Blocking"), "env": {"TOY_BLOCK_FILE": str(hold)}},
        "inputs": {"x": {"shape": ["batch", 5, 8]}},
        "matrix": {"seed": [0, 1], "batch": 2},
    }
    return write_case(folder, case), hold


def not_passed(run):
    return {name: status for name, status in run.statuses.items() if status != "pass"}


def verdicts(run):
    return [{key: each[key] for key in each if key != "seconds"} for each in run.combinations]


def assert_nothing_redone(folder):
    finished = set()
    for launch in range(1, len(list(folder.glob("journal/launch-*"))) + 1):
        assert not finished & {each["run"] for each in events(folder, "started", launch)}
        finished |= {each["run"] for each in events(folder, "ended", launch)}
    assert finished


def test_a_killed_rank_crashes_only_its_own_run(tmp_path):
    with LiveRun(slow_case(tmp_path, [{"tp": 2}, {"sp": 2}]), tmp_path / "run", "--ranks", 4) as live:
        victim = live.stop_in("batch=2", rank=0)
        bystander = live.stop_in("batch=2", rank=2)
        os.kill(live.pid_of(1), signal.SIGKILL)
        run = live.finish()
    assert (run.code, not_passed(run)) == (3, {victim: "crashed"})
    assert run.one(id=victim)["reason"] == (
        f"rank 1 on {socket.gethostname()} was killed by signal 9 (SIGKILL); "
        f"logs/rank-1.log ends: == {victim}"
    )
    assert run.statuses[bystander] == "pass"
    assert not list(run.folder.glob("**/*.partial"))
    assert_nothing_redone(run.folder)
    jsonschema.validate(run.report, RUN_SCHEMA)


def test_when_a_reference_crashes_its_combinations_say_so(tmp_path):
    with LiveRun(slow_case(tmp_path, [{}]), tmp_path / "run") as live:
        seed = int(re.search(r"seed=(\d)", live.stop_in("/reference,"))[1])
        os.kill(live.pid_of(0), signal.SIGABRT)
        os.kill(live.pid_of(0), signal.SIGCONT)
        run = live.finish()
    failed = run.one(seed=seed)
    assert not_passed(run) == {failed["id"]: "error"}
    assert re.match(r"its reference crashed: rank 0 .* signal 6 \(SIGABRT\)", failed["reason"])


def test_a_stopped_rank_times_out_and_is_named(tmp_path):
    with LiveRun(slow_case(tmp_path, [{"tp": 2}], timeout=6), tmp_path / "run") as live:
        victim = live.stop_in("tp=2")
        stopped = live.pid_of(0)
        run = live.finish()
    assert (run.code, not_passed(run)) == (3, {victim: "timeout"})
    assert re.fullmatch(
        r"it was still running after 6 s: rank 0 was silent .*; rank 1 was in .+ after .+",
        run.one(id=victim)["reason"],
    )
    assert state_of(stopped) == "Z"


def test_a_run_that_ends_late_is_a_timeout_too(run_case):
    run = run_case(example_case(matrix={}, timeout=1e-6))
    assert run.code == 3
    assert run.one(status="error")["reason"].startswith("its reference timed out: ")


def test_a_killed_launcher_blames_no_run(tmp_path):
    case_file, hold = blocking_case(tmp_path)
    with LiveRun(case_file, tmp_path / "run") as live:
        live.stop_in("batch=2")
        (launcher,) = children_of(live.process.pid)
        os.kill(launcher, signal.SIGTERM)
        live.wait_for(lambda: state_of(launcher) == "Z")
        hold.unlink()
        run = live.finish()
    assert (run.code, not_passed(run)) == (0, {})
    assert run.report["environment"]["launches"] > 1


def test_a_run_that_silently_kills_its_launch_twice_has_crashed(tmp_path):
    with LiveRun(slow_case(tmp_path, [{}]), tmp_path / "run") as live:
        for launch in (1, 2):
            victim = live.stop_in("batch=2", launch=launch)
            (launcher,) = children_of(live.process.pid)
            (rank_parent,) = children_of(launcher)
            os.kill(rank_parent, signal.SIGKILL)
        run = live.finish()
    assert not_passed(run) == {victim: "crashed"}
    assert run.one(id=victim)["reason"].startswith("the launcher exited with status 137")


def test_under_mpirun_resume_goes_on_after_a_crash(tmp_path):
    case_file = slow_case(tmp_path, [{"tp": 2}])
    with LiveRun(case_file, tmp_path / "run", under=mpirun(2)) as live:
        victim = live.stop_in("tp=2")
        os.kill(live.pid_of(1), signal.SIGKILL)
        assert live.finish().code != 0
    run = LiveRun(case_file, tmp_path / "run", "--resume", under=mpirun(2)).finish()
    assert (run.code, not_passed(run)) == (3, {victim: "crashed"})


def test_each_signal_stops_cleanly_and_resume_finishes(tmp_path, lockstep):
    case_file, hold = blocking_case(tmp_path)
    folder = tmp_path / "run"
    for launch, stop in enumerate([signal.SIGTERM, signal.SIGINT, signal.SIGUSR1], start=1):
        with LiveRun(case_file, folder, "--resume") as live:
            live.stop_in("batch=2", launch=launch)
            second = lockstep("run", case_file, "--out", folder, "--resume")
            assert (second.code, "in use by another lockstep run" in second.stderr) == (2, True)
            live.process.send_signal(stop)
            run = live.finish()
        assert (run.code, set(not_passed(run).values())) == (3, {"not_run"})
        assert run.report["stopped"] == f"the run was stopped by {stop.name}"
        jsonschema.validate(run.report, RUN_SCHEMA)
    hold.unlink()
    run = LiveRun(case_file, folder, "--resume").finish()
    assert (run.code, not_passed(run), run.report["stopped"]) == (0, {}, None)
    assert_nothing_redone(folder)


def test_a_folder_is_resumed_only_when_asked_and_unchanged(tmp_path, lockstep):
    case = example_case(matrix={"seed": [0, 1]})
    case["inputs"]["timestep"] = {"shape": ["batch"], "file": "timestep.npy"}
    numpy.save(tmp_path / "timestep.npy", numpy.float32([0.25]))
    case_file = write_case(tmp_path, case)
    stopped = LiveRun(case_file, tmp_path / "run", "--time-limit", "0.001s").finish()
    assert (stopped.code, set(stopped.statuses.values())) == (3, {"not_run"})
    assert "time limit" in stopped.report["stopped"]

    def contents():
        return {file: file.read_bytes() for file in stopped.folder.rglob("*") if file.is_file()}

    def refusal(*flags):
        before = contents()
        result = lockstep("run", case_file, "--out", stopped.folder, *flags)
        assert (result.code, contents()) == (2, before)
        return result.stderr

    assert "already holds a run" in refusal()
    assert "the case case" in refusal("--resume", "--set", "timeout=5")
    assert "the selection" in refusal("--resume", "--only", "*seed=1*")
    numpy.save(tmp_path / "timestep.npy", numpy.float32([0.75]))
    assert "timestep.npy" in refusal("--resume")


@pytest.fixture(scope="module")
def uninterrupted(run_case):
    matrix = {
        "seed": [0, 1, 2],
        "dtype": ["float32", "bfloat16"],
        "batch": [1, 2],
        "patch": ["none", "fault.mask_not_interleaved"],
        "layout": [{}, {"ulysses": 2}],
    }
    run = run_case(example_case(matrix=matrix))
    assert set(run.statuses.values()) == {"pass", "diverged", "skipped"}
    return run


def with_obstacle(uninterrupted, folder, place):
    """Runs a sweep after `place(path)` has put something at the path of a multi-rank run's partial file."""
    LiveRun(uninterrupted.case_file, folder, "--time-limit", "0.001s").finish()
    target = uninterrupted.one(seed=1, dtype="bfloat16", batch=2, patch="none", layout={"ulysses": 2})
    obstacle = folder / (target["activations"] + ".partial")
    obstacle.parent.mkdir(exist_ok=True)
    place(obstacle)
    return target["id"], obstacle, LiveRun(uninterrupted.case_file, folder, "--resume").finish()


def test_a_full_disk_stops_the_run_and_changes_no_verdict(uninterrupted, tmp_path):
    target, obstacle, run = with_obstacle(
        uninterrupted, tmp_path / "run", lambda path: path.symlink_to("/dev/full")
    )
    assert (run.code, run.statuses[target]) == (3, "not_run")
    assert "No space left on device" in run.stderr
    obstacle.unlink(missing_ok=True)
    assert verdicts(LiveRun(uninterrupted.case_file, run.folder, "--resume").finish()) == verdicts(
        uninterrupted
    )


def test_an_exception_on_one_rank_is_an_error_of_that_run_alone(uninterrupted, tmp_path):
    target, _, run = with_obstacle(uninterrupted, tmp_path / "run", Path.mkdir)
    assert run.statuses == {**uninterrupted.statuses, target: "error"}
    assert "Is a directory" in run.one(id=target)["reason"]


def shared_memory_of(pids):
    return {
        name for pid in pids for name in re.findall(r"/dev/shm/\S+", Path(f"/proc/{pid}/maps").read_text())
    }


@pytest.mark.parametrize("launcher_too", [False, True])
def test_kill_9_leaves_no_process_and_no_shared_memory(tmp_path, launcher_too):
    # Pids are reused, so an older file may be named after one of this run's processes.
    older = set(Path("/dev/shm").iterdir())
    with LiveRun(slow_case(tmp_path, [{"tp": 2}]), tmp_path / "run") as live:
        live.stop_in("tp=2")
        processes = descendants_of(live.process.pid)
        segments = shared_memory_of(processes)
        assert segments
        if launcher_too:
            live.process.send_signal(signal.SIGSTOP)
            os.kill(*children_of(live.process.pid), signal.SIGKILL)
        live.process.kill()
    wait_until(lambda: all(state_of(pid) == "Z" for pid in processes))
    assert not [name for name in segments if Path(name).exists()]
    assert not {file for pid in processes for file in Path("/dev/shm").glob(f"*_{pid}_*")} - older


def wait_for_stage(live, stage, chance):
    if stage == "running":
        goal = len(events(live.folder, "ended")) + chance.randrange(1, 12)
        wait_until(lambda: live.process.poll() is not None or len(events(live.folder, "ended")) >= goal)
    else:
        time.sleep(chance.uniform(0, 0.03 if stage == "setting up" else 0.6))


def test_resume_after_kill_9_gives_the_verdicts_of_an_uninterrupted_run(uninterrupted, tmp_path):
    chance = random.Random(7)
    kills = Counter()
    while kills.total() < KILL_POINTS:
        folder = tmp_path / f"run-{kills.total()}"
        while True:
            stage = chance.choice(["setting up", "setting up", "starting", "running"])
            with LiveRun(uninterrupted.case_file, folder, "--resume") as live:
                if kills.total() < KILL_POINTS:
                    wait_for_stage(live, stage, chance)
                    live.process.kill()
                run = live.finish()
            if run.code != -signal.SIGKILL:
                break
            kills[stage] += 1
        assert (run.code, verdicts(run)) == (uninterrupted.code, verdicts(uninterrupted)), run.output
        assert_nothing_redone(folder)
        assert not list(folder.glob("**/*.partial"))
    assert len(kills) == 3
