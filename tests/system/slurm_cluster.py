"""The cluster of tests/slurm/cluster.sh, and jobs on it."""

import os
import re
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from conftest import BINARY, ROOT, TIMEOUT_SECONDS, Result, Run
from live_run import LiveRun, children_of, descendants_of, wait_until
from namespaces import Namespaces

CLUSTER_SCRIPT = ROOT / "tests/slurm/cluster.sh"


class Cluster(Namespaces):
    def __init__(self, folder: Path):
        self.folder = folder / "cluster"
        self.temporary = folder / "tmp"
        self.temporary.mkdir()
        variables = {"LOCKSTEP_BIN": str(BINARY), "TMPDIR": str(self.temporary)}
        super().__init__(CLUSTER_SCRIPT, self.folder, env=variables)
        (self._init,) = children_of(self.pid)
        (self._shell,) = (
            each
            for each in descendants_of(self._init)
            if name_of(each) in ("sh", "cat") and not children_of(each)
        )
        entries = wait_until(lambda: Path(f"/proc/{self._shell}/environ").read_text()).split("\0")
        self._variables = dict(entry.split("=", 1) for entry in entries if entry)

    def call(self, *command: object, cwd: Path = ROOT, **variables: object) -> Result:
        """Runs a command on the login node."""
        enter = ["nsenter", f"--target={self._shell}", "--net", "--mount", "--uts", "--ipc", "--pid"]
        done = subprocess.run(
            [*enter, "env", f"--chdir={cwd}", *map(str, command)],
            env={**self._variables, **{name: str(value) for name, value in variables.items()}},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
        return Result(done.returncode, done.stdout, done.stderr)

    def output_of(self, *command: object, **more: Any) -> str:
        result = self.call(*command, **more)
        assert result.code == 0, result.output
        return result.stdout.strip()

    def submit(self, *arguments: object, cwd: Path, **variables: object) -> "Job":
        return Job(self, self.output_of("sbatch", "--parsable", *arguments, cwd=cwd, **variables), cwd)

    def host_pid(self, pid: int) -> int:
        """Returns the host's pid for a process of the cluster."""
        for each in descendants_of(self._init):
            with suppress(OSError):
                if re.search(rf"^NSpid:.*\t{pid}$", Path(f"/proc/{each}/status").read_text(), re.M):
                    return each
        raise AssertionError(f"the cluster has no process {pid}")

    def leftovers(self) -> set[str]:
        """Processes, shared memory and temporary files of jobs. Open MPI keeps an empty folder for a user."""
        names = {name_of(each) for each in descendants_of(self._init)}
        files = [*self.seen(self.folder).glob("shm-*/*"), *self.temporary.rglob("*")]
        return {name for name in names if re.match("lockstep|python|srun|prte|orte|mpirun", name)} | {
            str(file) for file in files if not file.is_dir()
        }


def name_of(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/comm").read_text().strip()
    except OSError:
        return ""


class Job:
    def __init__(self, cluster: Cluster, number: str, cwd: Path):
        self.cluster = cluster
        self.number = number
        self.cwd = cwd

    def field(self, name: str) -> str:
        shown = self.cluster.output_of("scontrol", "--oneliner", "show", "job", self.number)
        return re.search(rf"\b{name}=(\S+)", shown)[1]

    def is_over(self) -> bool:
        return self.field("JobState") not in ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING")

    def log(self) -> str:
        return "".join(
            file.read_text() for file in sorted(self.cwd.glob("**/*.log")) if "rank" not in file.name
        )

    def finish(self, folder: Path) -> Run:
        """Waits for the job, which wrote to `folder`."""
        wait_until(self.is_over, pause=0.2)
        return Run(int(self.field("ExitCode").partition(":")[0]), self.log(), "", Path(), folder)


class LiveJob(LiveRun):
    """Lets a test stop or kill a job's ranks, as LiveRun does for a local run."""

    def __init__(self, job: Job, folder: Path):
        self.job = job
        self.folder = folder
        self._checked = os.times().elapsed

    def wait_for(self, condition: Callable[[], Any]) -> Any:
        def holds() -> Any:
            # Query Slurm rarely, because a query takes long enough to miss a forward.
            if os.times().elapsed > self._checked + 5:
                assert not self.job.is_over(), "the job ended too soon:\n" + self.job.log()
                self._checked = os.times().elapsed
            return condition()

        return wait_until(holds)

    def pid_of(self, rank: int, launch: int = 1) -> int:
        return self.job.cluster.host_pid(super().pid_of(rank, launch))

    def finish(self) -> Run:
        return self.job.finish(self.folder)
