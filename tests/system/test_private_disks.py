"""Runs with a private disk, /dev/shm and temporary folder: a full disk, and files left behind."""

import os
import signal
import subprocess

import pytest
from live_run import LiveRun, descendants_of, state_of, wait_until
from namespaces import Namespaces, require
from test_recovery import not_passed, slow_case


class Machine(Namespaces):
    def __init__(self, folder):
        self.disk, self.temporary = folder / "disk", folder / "tmp"
        self.disk.mkdir()
        self.temporary.mkdir()
        mount = 'mount -t tmpfs -o size=256m disk "$0" && mount -t tmpfs shm /dev/shm && exec "$@"'
        super().__init__("unshare", "--mount", "sh", "-c", mount, self.disk)
        self._enter = ["nsenter", f"--target={self.pid}", "--mount", "env", f"TMPDIR={self.temporary}"]

    def start(self, case_file, name="run"):
        live = LiveRun(case_file, self.disk / name, "--resume", under=self._enter)
        live.folder = self.seen(live.folder)
        return live

    def remount(self, options):
        subprocess.run([*self._enter, "mount", "-o", f"remount,{options}", self.disk], check=True)

    def leftovers(self):
        partial = self.seen(self.disk).glob("**/*.partial")
        return [*self.seen("/dev/shm").iterdir(), *self.temporary.iterdir(), *partial]


@pytest.fixture
def machine(tmp_path):
    require("unshare", "--mount", "mount", "-t", "tmpfs", "trial", tmp_path)
    with Machine(tmp_path) as made:
        yield made
        assert not made.leftovers()


def fill(disk):
    """Fills the disk completely."""
    with (disk / "ballast").open("ab", buffering=0) as ballast, pytest.raises(OSError, match="No space"):  # noqa: PT012
        while True:
            ballast.write(bytes(1 << 20))


def contents(folder):
    return {file: file.read_bytes() for file in folder.glob("**/*.h5")}


def test_a_full_disk_gives_a_clear_error_and_damages_no_result(machine, tmp_path):
    case_file = slow_case(tmp_path, [{"tp": 2}])
    disk = machine.seen(machine.disk)
    with machine.start(case_file) as live:
        live.stop_in("tp=2")
        finished = contents(live.folder)
        fill(disk)
        os.kill(live.pid_of(0), signal.SIGCONT)
        run = live.finish()
    assert (run.code, "No space left on device" in run.stderr or "is the disk full?" in run.stderr) == (
        3,
        True,
    )
    assert not machine.leftovers()

    fill(disk)
    for name in ("run", "another"):
        refused = machine.start(case_file, name).finish()
        assert (refused.code, refused.stderr.count("error:")) == (2, 1), refused.output
    assert not (disk / "another").exists()

    (disk / "ballast").unlink()
    run = machine.start(case_file).finish()
    assert (run.code, not_passed(run)) == (0, {}), run.output
    assert finished
    assert finished.items() <= contents(run.folder).items()

    machine.remount("ro")
    for name in ("run", "another"):
        refused = machine.start(case_file, name).finish()
        assert (refused.code, "Read-only file system" in refused.stderr) == (2, True), refused.output


def kill_a_rank(live):
    os.kill(live.pid_of(1), signal.SIGKILL)


def stop_the_run(live):
    live.process.terminate()


def kill_lockstep(live):
    live.process.kill()


@pytest.mark.parametrize("harm", [kill_a_rank, stop_the_run, kill_lockstep])
def test_nothing_is_left_behind(machine, tmp_path, harm):
    case_file = slow_case(tmp_path, [{"tp": 2}])
    with machine.start(case_file) as live:
        live.stop_in("tp=2")
        processes = descendants_of(live.process.pid)
        assert len(machine.leftovers()) >= 3, "shared memory, a session folder and an unfinished file"
        harm(live)
        live.finish()
    if harm is kill_lockstep:
        wait_until(lambda: all(state_of(pid) == "Z" for pid in processes))
        # Only the next run can remove what the ranks were writing.
        machine.start(case_file).finish()
    assert {state_of(pid) for pid in processes} == {"Z"}
