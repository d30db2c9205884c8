"""The logic of the scripts in slurm/, tested without Slurm. test_slurm.py uses the real one."""

import os
import shutil
import subprocess

import pytest
from conftest import BINARY, ROOT, TIMEOUT_SECONDS, environment, example_case, write_case

# Runs the script at once, as the only task of its array.
SBATCH = """#!/usr/bin/env bash
while [[ $1 == -* ]]; do shift; done
SLURM_ARRAY_TASK_ID=0 bash "$@" >>jobs.log 2>&1
echo $? >"$(basename "$1").status"
echo 1
"""
# A fake lockstep: every run ends at once, and its summary is the command line.
LOCKSTEP = """#!/usr/bin/env bash
[[ $1 == run ]] || exec echo "$@"
echo '  "stopped": null' >"${@: -2:1}/run.json"
"""


def program(file, text):
    file.write_text(text)
    file.chmod(0o755)
    return str(file)


def call(script, *arguments, cwd, **variables):
    command = ["bash", ROOT / "slurm" / script, *arguments]
    subprocess.run(command, cwd=cwd, env=environment(variables), timeout=TIMEOUT_SECONDS, check=True)


def test_a_merge_does_not_pass_on_the_results_of_an_earlier_array(tmp_path):
    program(tmp_path / "sbatch", SBATCH)
    case = write_case(tmp_path, example_case(matrix={"batch": 2}, taps="blocks"))
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "LOCKSTEP_BIN": str(BINARY)}

    def statuses(*flags):
        call("array.sh", "1", "--", case, *flags, cwd=tmp_path, LOCKSTEP_OUT="out", **variables)
        return [int((tmp_path / f"{job}.sbatch.status").read_text()) for job in ("job", "merge")]

    assert statuses() == statuses() == [0, 0]
    assert statuses("--set=matrix.seed=5") == [2, 3]
    assert "shard-0-of-1/run.json is from an earlier array" in (tmp_path / "jobs.log").read_text()


@pytest.fixture
def nightly_run(tmp_path):
    lockstep = program(tmp_path / "lockstep", LOCKSTEP)

    def run(job, **variables):
        variables |= {"SLURM_JOB_ID": str(job), "LOCKSTEP_BIN": lockstep, "LOCKSTEP_KEEP": "1"}
        call("nightly.sbatch", cwd=tmp_path, LOCKSTEP_NIGHTS="nights", **variables)
        (folder,) = tmp_path.glob(f"nights/night-*-{job}")
        return folder

    return run


def test_a_copied_or_renamed_nightly_run_is_never_pruned(nightly_run):
    first, second = nightly_run(1), nightly_run(2)
    copied = shutil.copytree(first, first.with_name(f"{first.name}-good"))
    renamed = second.rename(f"{second}-release")
    nightly_run(3)
    nightly_run(4)
    assert [each.exists() for each in (first, copied, renamed)] == [False, True, True]


def test_a_nightly_run_requeued_after_its_end_is_not_its_own_baseline(nightly_run):
    first = nightly_run(1)
    assert "--baseline" not in (nightly_run(1, SLURM_RESTART_COUNT="1") / "summary.md").read_text()
    nightly_run(2)
    assert f"--baseline {first} " in (nightly_run(2, SLURM_RESTART_COUNT="1") / "summary.md").read_text()
