"""`lockstep run` and the scripts of slurm/ on real Slurm, with two nodes of four CPUs and two GPUs each."""

import json
import os
import re
import shutil
import signal
from collections import Counter

import pytest
from conftest import BINARY, ROOT, example_case, write_case
from live_run import events, wait_until
from namespaces import require
from python_cases import SCRIPTS
from slurm_cluster import CLUSTER_SCRIPT, Cluster, Job, LiveJob
from test_recovery import assert_nothing_redone, not_passed, slow_case

JOB, ARRAY, NIGHTLY = (ROOT / "slurm" / name for name in ("job.sbatch", "array.sh", "nightly.sbatch"))
FAULT = "fault.mask_not_interleaved"


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory):
    require(CLUSTER_SCRIPT, "--check")
    with Cluster(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    """After each test, nothing of its jobs may be left."""
    before = running_cluster.leftovers()
    yield running_cluster
    running_cluster.output_of("scancel", "--user=root")
    wait_until(lambda: not running_cluster.output_of("squeue", "--noheader"), pause=0.2)
    assert not running_cluster.leftovers() - before


def small_case(folder, **matrix):
    return write_case(folder, example_case(matrix={"batch": 2, "layout": {"ulysses": 2}, **matrix}))


def start(cluster, folder, options, *arguments, **variables):
    """Submits job.sbatch. The nodes' GPUs exist only in Slurm's configuration, so models run on the CPU."""
    out = folder / "run"
    job = cluster.submit(
        *options.split(), JOB, *arguments, "--device=cpu", cwd=folder, LOCKSTEP_OUT=out, **variables
    )
    return LiveJob(job, out)


def hosts_of(folder, launch):
    return [each["host"] for each in events(folder, "joined", launch)]


def test_a_built_in_and_a_python_model_run_across_two_nodes(cluster, tmp_path):
    cases = small_case(tmp_path, patch=["none", FAULT]), ROOT / "examples/own-model/case.yaml"
    run = start(cluster, tmp_path, "--nodes=2 --ntasks=2", *cases, "--only=*float32*=2,*").finish()
    assert run.statuses == {
        "case/seed=0,dtype=float32,batch=2,ulysses=2": "pass",
        f"case/seed=0,dtype=float32,batch=2,patch={FAULT},ulysses=2": "diverged",
        "own-model/seed=0,dtype=float32,batch=2,tp=2": "pass",
    }, run.output
    environment = run.report["environment"]
    assert (run.code, environment["launcher"], environment["launches"]) == (1, "srun", 1)
    assert hosts_of(run.folder, 1) == ["n1", "n2"]


def test_a_script_trains_with_ddp_across_two_nodes(cluster, tmp_path):
    command = ["python", "train.py", "--dtype", "{dtype}", "--fsdp", "1"]
    case = {
        "model": {"command": command, "folder": str(SCRIPTS)},
        "backward": True,
        "patches": {"no_sync": {"args": ["--no-sync"]}},
        "matrix": {"patch": ["none", "no_sync"], "layout": {"dp": 2}},
    }
    run = start(cluster, tmp_path, "--nodes=2 --ntasks=2", write_case(tmp_path, case)).finish()
    assert list(run.statuses.values()) == ["pass", "diverged"], run.output
    assert hosts_of(run.folder, 1) == ["n1", "n2"]


def test_each_node_may_have_a_cache_of_its_own(cluster, tmp_path):
    case, runs = small_case(tmp_path, seed=[0, 1]), []
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        job = start(cluster, tmp_path / name, "--nodes=2 --ntasks=2", case, "--cache=/dev/shm/cache")
        runs.append(job.finish())
    caches = list(cluster.seen(cluster.folder).glob("shm-*/cache"))
    filled = {cache.parent.name for cache in caches if any(cache.iterdir())}
    for cache in caches:
        shutil.rmtree(cache)
    assert [run.code for run in runs] == [0, 0], runs[-1].output
    assert filled == {"shm-n1", "shm-n2"}
    assert [bool(run.report["cached"]) for run in runs] == [False, True]
    assert len({tuple(each["noise_ratio"] for each in run.combinations) for run in runs}) == 1


NOTE_NETWORKS = """
import json, os, pathlib
import torch.distributed as dist

def note(model, mesh, options):
    networks = [None] * dist.get_world_size()
    dist.all_gather_object(networks, os.stat("/proc/self/ns/net").st_ino)
    pathlib.Path(__file__).with_name(f"rank-{dist.get_rank()}-of-{len(networks)}").write_text(json.dumps(networks))
"""


@pytest.mark.parametrize("launcher", ["srun", "mpirun"])
def test_gradients_are_summed_across_the_networks_of_two_nodes(cluster, tmp_path, launcher):
    (tmp_path / "networks.py").write_text(NOTE_NETWORKS)
    case = (
        ROOT / "examples/own-training/case.yaml",
        f"--set=model.parallelize={tmp_path}/networks.py:note",
        "--set=matrix={dtype: float32, batch: 4, layout: {dp: 2}}",
    )
    run = start(cluster, tmp_path, "--nodes=2 --ntasks=2", *case, "--launcher", launcher).finish()
    assert (run.code, list(run.statuses.values())) == (0, ["pass"]), run.output
    networks = [cluster.seen(f"/run/netns/{node}").stat().st_ino for node in ("n1", "n2")]
    assert networks[0] != networks[1]
    assert [json.loads((tmp_path / f"rank-{rank}-of-2").read_text()) for rank in (0, 1)] == [networks] * 2


def places_of(cluster, folder, options, *arguments):
    """Runs lockstep in a job, and returns the node and the visible GPUs that Slurm gave each rank."""
    prolog = folder / "prolog"
    prolog.write_text(
        f'#!/bin/sh\necho "$SLURMD_NODENAME:$CUDA_VISIBLE_DEVICES" >"{folder}/place-$SLURM_PROCID"\n'
    )
    prolog.chmod(0o755)
    command = "salloc", *options.split(), BINARY, *arguments, "--device=cpu"
    cluster.output_of(*command, cwd=folder, SLURM_TASK_PROLOG=prolog)
    return " ".join(file.read_text().strip() for file in sorted(folder.glob("place-*")))


# Left to itself, this cluster packs four ranks as three and one.
@pytest.mark.parametrize(
    ("options", "places"),
    [
        ("--nodes=2 --gpus-per-node=2 --cpus-per-task=4", "n1:0,1 n1:0,1 n2:0,1 n2:0,1"),
        ("--nodes=2 --gpus-per-node=2 --ntasks=4", "n1:0,1 n1:0,1 n2:0,1 n2:0,1"),
        ("--nodes=2 --gpus=fake:4 --cpus-per-gpu=2", "n1:0,1 n1:0,1 n2:0,1 n2:0,1"),
        ("--nodes=2 --gpus=3", "n1:0,1 n1:0,1 n2:0"),
        ("--nodes=2 --ntasks=3 --gpus-per-task=1", "n1:0,1 n1:0,1 n2:0"),
        ("--ntasks=2 --ntasks-per-gpu=1", "n1:0,1 n1:0,1"),
        ("--ntasks=2 --gpus-per-task=1 --gpu-bind=per_task:1", "n1:0 n1:1"),
    ],
)
def test_each_rank_is_placed_at_a_gpu_and_sees_its_neighbours(cluster, tmp_path, options, places):
    assert places_of(cluster, tmp_path, options, "doctor") == places


def test_a_profile_takes_only_the_nodes_that_it_needs(cluster, tmp_path):
    profile = "profile", small_case(tmp_path), "--rounds=1", "--warmup=0"
    assert places_of(cluster, tmp_path, "--nodes=2 --gpus=4", *profile) == "n1:0,1 n1:0,1"


def test_a_crash_and_a_hang_stay_in_their_own_launches(cluster, tmp_path):
    case = slow_case(tmp_path, [{"tp": 2}]), "--set=matrix.seed=[0,1,2,3,4,5]"
    live = start(cluster, tmp_path, "--nodes=2 --gpus-per-node=2", *case)
    live.stop_in("", launch=1)
    victim = live.stop_in("tp=2", launch=2)
    os.kill(live.pid_of(1, launch=2), signal.SIGKILL)

    # While n1 is stuck, n2 is relaunched and does all else. A seed has a reference, an oracle and a variant.
    held = {
        each["id"] for each in json.loads((live.folder / "journal/launch-1/job.json").read_text())["runs"]
    }
    live.wait_for(lambda: len(held | {each["run"] for each in events(live.folder, "ended")}) == 18)
    os.kill(live.pid_of(0, launch=1), signal.SIGCONT)
    run = live.finish()

    assert (run.code, not_passed(run)) == (3, {victim: "crashed"}), run.output
    assert run.one(id=victim)["reason"].startswith(
        "rank 3 on n2 was killed by signal 9 (SIGKILL); logs/rank-3.log"
    )
    assert {each["run"] for each in events(run.folder, "ended", 1)} == held
    assert max(Counter(each["run"] for each in events(run.folder, "started")).values()) == 1
    assert [hosts_of(run.folder, launch) for launch in (1, 2, 3)] == [["n1"] * 2, ["n2"] * 2, ["n2"] * 2]
    assert run.report["environment"]["ranks"] == 4


@pytest.mark.parametrize(("limit", "launches"), [("1GB", range(2, 5)), ("1.5MB", [1])])
def test_lanes_share_a_scratch_folder_unless_space_is_short(cluster, tmp_path, limit, launches):
    case = small_case(tmp_path, seed=[0, 1, 2, 3]), "--set=store=none"
    flags = "--scratch", tmp_path / "scratch", "--max-bytes", limit
    run = start(cluster, tmp_path, "--nodes=2 --ntasks-per-node=2", *case, *flags).finish()
    assert (run.code, list(run.statuses.values())) == (0, ["pass"] * 4), run.output
    assert run.report["environment"]["launches"] in launches
    assert not list((tmp_path / "scratch").iterdir())
    assert not [file for file in (run.folder / "activations").iterdir() if file.is_symlink()]


def test_a_sweep_goes_on_without_a_node_that_cannot_launch(cluster, tmp_path):
    srun = tmp_path / "srun"
    srun.write_text(
        f'#!/bin/sh\ncase "$*" in *=n2*) echo n2 is ill; exit 1;; esac\nexec {shutil.which("srun")} "$@"\n'
    )
    srun.chmod(0o755)
    case = slow_case(tmp_path, [{}]), "--set=matrix.seed=[0,1]"
    live = start(cluster, tmp_path, "--nodes=2 --ntasks=2", *case, PATH=f"{tmp_path}:{os.environ['PATH']}")
    live.stop_in("")
    live.wait_for(lambda: "going on without n2" in live.job.log())
    os.kill(live.pid_of(0), signal.SIGCONT)
    run = live.finish()
    assert (run.code, not_passed(run), run.report["environment"]["hosts"]) == (0, {}, ["n1"]), run.output
    assert "3 attempts in a row got nothing done" in run.output
    assert "logs/launcher-1.log ends: n2 is ill" in run.output


def test_a_total_of_gpus_is_split_into_lanes(cluster, tmp_path):
    case = slow_case(tmp_path, [{"tp": 2}]), "--set=matrix.seed=[0,1]"
    live = start(cluster, tmp_path, "--nodes=2 --gpus=4", *case)
    live.stop_in("", launch=1)
    live.wait_for(lambda: events(live.folder, "ended", 2))
    os.kill(live.pid_of(0, launch=1), signal.SIGCONT)
    run = live.finish()
    assert (run.code, not_passed(run)) == (0, {}), run.output
    assert [hosts_of(run.folder, launch) for launch in (1, 2)] == [["n1"] * 2, ["n2"] * 2]


@pytest.mark.parametrize(
    ("options", "launcher", "hosts"),
    [("--nodes=2 --gpus=3", "srun", ["n1", "n2"]), ("--nodes=1 --ntasks=2", "mpirun", ["n1"])],
)
def test_other_ways_to_allocate_and_launch(cluster, tmp_path, options, launcher, hosts):
    run = start(cluster, tmp_path, options, small_case(tmp_path), "--launcher", launcher).finish()
    assert (run.code, run.report["environment"]["hosts"]) == (0, hosts), run.output


def test_srun_may_start_lockstep_itself_unless_its_tasks_are_separate_jobs(cluster, tmp_path):
    command = "--nodes=2", "--ntasks=2", BINARY, "run", small_case(tmp_path), "--out", tmp_path / "run"
    plain = cluster.call("srun", *command)
    assert (plain.code, plain.stderr.count("srun started 2 separate one-rank jobs")) == (2, 1), plain.output
    assert not (tmp_path / "run").exists()
    assert "1 pass" in cluster.output_of("srun", "--mpi=pmix", *command)


def test_a_launch_whose_ranks_do_not_find_each_other_is_rejected(cluster, tmp_path):
    run = start(
        cluster, tmp_path, "--nodes=2 --ntasks=2", small_case(tmp_path), SLURM_MPI_TYPE="none"
    ).finish()
    if 'direct launched using "srun"' in run.output:
        # Open MPI 4 refuses by itself.
        assert (run.code, set(run.statuses.values())) == (3, {"not_run"})
    else:
        assert (run.code, run.folder.exists()) == (2, False), run.output
        assert "the 2 ranks came up as separate MPI jobs" in run.output


def test_a_cancelled_job_blames_no_run(cluster, tmp_path):
    live = start(cluster, tmp_path, "--nodes=2 --ntasks=2", slow_case(tmp_path, [{"tp": 2}]))
    live.stop_in("tp=2")
    cluster.output_of("scancel", live.job.number)
    run = live.finish()
    assert run.report["stopped"] == "the run was stopped by SIGTERM"
    assert set(not_passed(run).values()) == {"not_run"}


def test_an_array_is_merged_even_if_a_shard_fails(cluster, tmp_path, run_case):
    case = small_case(tmp_path, seed=[0, 1], patch=["none", FAULT])
    said = cluster.output_of(ARRAY, 3, "--ntasks=2", "--", case, "--device=cpu", cwd=tmp_path)
    out, merge = re.fullmatch(r"shards: job \d+, into (\S+)\nmerge: job (\d+)", said).groups()
    run = Job(cluster, merge, tmp_path).finish(tmp_path / out)
    assert (run.code, run.statuses) == (1, run_case(case).statuses), run.output
    assert len(list(run.folder.glob("shard-?-of-3/run.json"))) == 3


class NightlyRuns:
    """nightly.sbatch, with its default folder and a notify command that saves its input."""

    def __init__(self, cluster, cwd):
        self.cluster = cluster
        self.cwd = cwd
        self.folder = cwd / "results/nightly"

    def start(self, *arguments, **variables):
        notify = '{ echo "$LOCKSTEP_STATUS ${LOCKSTEP_NIGHT##*/}"; cat; } >>"notification-$SLURM_JOB_ID"'
        command = "--ntasks=1", NIGHTLY, *arguments, "--device=cpu"
        job = self.cluster.submit(*command, cwd=self.cwd, LOCKSTEP_NOTIFY=notify, **variables)
        (night,) = wait_until(lambda: list(self.folder.glob(f"night-*-{job.number}")))
        return LiveJob(job, night)

    def notification(self, live):
        return (self.cwd / f"notification-{live.job.number}").read_text()

    def plant(self, name, *files):
        (self.folder / name).mkdir(parents=True)
        for file in files:
            (self.folder / name / file).write_text(name)

    def names(self):
        return {each.name for each in self.folder.iterdir()}

    def latest(self):
        return (self.folder / "latest").resolve()


def warn_of_the_time_limit(live, launch):
    live.stop_in("batch=2", launch=launch)
    live.job.cluster.output_of("scancel", "--batch", "--signal=USR1", live.job.number)


def test_nightly_runs_requeue_resume_compare_prune_and_notify(cluster, tmp_path):
    nightly = NightlyRuns(cluster, tmp_path)
    nightly.plant("night-0-old", ".prunable")
    nightly.plant("night-0-kept-by-hand", "run.json")
    nightly.plant("elsewhere")
    (nightly.folder / "elsewhere/.prunable").write_text("night-0-link")
    (nightly.folder / "night-0-link").symlink_to("elsewhere")
    others = {"night-0-kept-by-hand", "night-0-link", "elsewhere", "latest"}
    case = slow_case(tmp_path, [{}])

    first = nightly.start(case, "--set=matrix.seed=0", LOCKSTEP_KEEP=1)
    assert first.finish().code == 0, first.job.log()
    assert (nightly.names(), nightly.latest()) == ({*others, first.folder.name}, first.folder)

    second = nightly.start(case, LOCKSTEP_KEEP=1)
    warn_of_the_time_limit(second, launch=1)
    second.wait_for(lambda: second.job.field("JobState") == "PENDING")
    assert json.loads((second.folder / "run.json").read_text())["stopped"] == "the run was stopped by SIGUSR1"
    # Slurm would delay it for two minutes. A node rejects a job in the second in which it was requeued.
    cluster.output_of("scontrol", "update", f"job={second.job.number}", "StartTime=now+2")
    run = second.finish()
    assert (run.code, not_passed(run), second.job.field("Restarts")) == (0, {}, "1"), run.output
    assert_nothing_redone(run.folder)
    summary = (run.folder / "summary.md").read_text()
    assert nightly.notification(second) == f"0 {run.folder.name}\n{summary}"
    assert first.folder.name in summary
    # The first run is over the limit, but it is kept as the current run's baseline.
    assert (nightly.names(), nightly.latest()) == ({*others, first.folder.name, run.folder.name}, run.folder)

    # A run that is out of requeues or is rejected neither becomes the baseline nor gets it pruned.
    third = nightly.start(case, LOCKSTEP_KEEP=1, LOCKSTEP_REQUEUES=0)
    warn_of_the_time_limit(third, launch=1)
    assert (third.finish().code, nightly.notification(third)[0]) == (3, "3")
    fourth = nightly.start(case, "--set=matrix.sede=1", LOCKSTEP_KEEP=1)
    assert fourth.finish().code == 2
    assert "did you mean 'seed'" in nightly.notification(fourth)
    assert (nightly.names(), nightly.latest()) == ({*others, run.folder.name, fourth.folder.name}, run.folder)
