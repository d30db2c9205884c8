"""`pytest --lockstep`, in a pytest of its own that finds the plugin through PYTHONPATH."""

import importlib.util
import json
import shlex
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from conftest import BINARY, ROOT, TIMEOUT_SECONDS, example_case, write_case
from live_run import descendants_of, events, state_of, wait_until

pytest_plugins = ["pytester"]

FAULT = "fault.mask_not_interleaved"
CELL = "seed=0,dtype=float32,batch=2"


def case(*, patch="none", layout=({},), seed=0, **keys):
    matrix = {"seed": seed, "batch": 2, "patch": patch, "layout": list(layout)}
    return example_case("demo", matrix=matrix, expect=None) | keys


class Project:
    def __init__(self, pytester):
        self.pytester = pytester
        self.root = pytester.path
        self.cases = pytester.mkdir("cases")

    def add(self, stem, **keys):
        write_case(self.cases, case(**keys), stem)

    def pytest(self, *arguments):
        return self.pytester.runpytest_subprocess("--lockstep", *arguments, timeout=TIMEOUT_SECONDS)

    def collect(self, *arguments):
        return [line for line in self.pytest("--collect-only", "-q", *arguments).outlines if "::" in line]

    @property
    def launches(self):
        """The ids that each `lockstep run` ran, oldest first."""
        files = sorted(self.root.glob("results/*/run.json"), key=lambda file: file.stat().st_mtime_ns)
        return [[each["id"] for each in json.loads(file.read_text())["combinations"]] for file in files]


@pytest.fixture
def project(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setenv("LOCKSTEP_BIN", str(BINARY))
    monkeypatch.setenv("COLUMNS", "250")
    return Project(pytester)


def test_one_launch_gives_each_status_its_outcome_and_last_failed_reruns_the_failures(project):
    known = [{"match": {"patch": FAULT}, "reason": "a known bug"}]
    project.add("plain", layout=[{}, {"tp": 4}])
    project.add("bug", patch=FAULT, layout=[{}, {"ulysses": 2}])
    project.add("known", patch=FAULT, layout=[{"ulysses": 2}], expect=known)
    project.add("fixed", expect=[{"match": {"patch": "none"}, "reason": "no longer"}])
    (project.cases / "test_beside.py").write_text("def test_python(): pass")

    result = project.pytest("cases", "-v", "-ra", "--lockstep-ranks=2", "--junitxml=junit.xml")
    result.assert_outcomes(passed=2, failed=3, skipped=1, xfailed=1)
    assert [len(ids) for ids in project.launches] == [6]
    bug = f"bug/{CELL},patch={FAULT},ulysses=2"
    result.stdout.fnmatch_lines(
        [
            f"cases/bug.yaml::{bug} FAILED*",
            "diverged: transformer_blocks.0.attn.to_out.0",
            "  first   transformer_blocks.0.attn.to_out.0, sample 0, ranks 0, 1",
            "  off by  noise ratio * is over the limit of 10; relative error 0.5",
            f"  rerun   {BINARY} run */cases/bug.yaml --only {bug}",
            "xpass: *",
            "not_run: *4 ranks*",
            "lockstep: results in */results/*",
            f"SKIPPED [[]1] cases/bug.yaml:1: patch {FAULT} needs *",
            "XFAIL cases/known.yaml::* - a known bug",
        ]
    )
    result.stdout.no_fnmatch_line("*pytest_cases.py*")
    (trace,) = [line.split(maxsplit=1)[1] for line in result.outlines if line.startswith("  trace ")][:1]
    assert b"^^^ first divergence" in subprocess.check_output(shlex.split(trace), cwd="/")
    failure = ElementTree.parse(project.root / "junit.xml").find(f".//testcase[@name='{bug}']/failure")
    assert "transformer_blocks.0.attn.to_out.0" in failure.text

    # With no path, pytest also meets the first run's copies of the cases.
    project.pytest("--lf", "-x", "--lockstep-ranks=2").assert_outcomes(failed=1)
    assert sorted(project.launches[1]) == [bug, f"fixed/{CELL}", f"plain/{CELL},tp=4"]


def test_only_the_selected_combinations_run(project):
    project.add("a", name="-a[1]?, b", layout=[{}, {"tp": 2}])
    project.add("gpu", tags=["gpu"])
    project.add("b", name="b::c")
    project.pytester.makeconftest(
        """
        def pytest_collection_modifyitems(items):
            for item in items:
                if item.get_closest_marker("gpu"):
                    item.add_marker("skip")
        """
    )
    ids = [f"cases/a.yaml::-a[1]?, b/{CELL}", "cases/gpu.yaml", f"cases/b.yaml::b:c/{CELL}"]
    project.pytest(*ids).assert_outcomes(passed=2, skipped=1)
    assert project.launches == [[f"-a[1]?, b/{CELL}", f"b::c/{CELL}"]]


def test_keywords_markers_and_options_select_without_a_launch(project):
    project.add("a", layout=[{}, {"tp": 2}, {"sp": 2}], tags=["nightly", "xfail", "two words"])
    project.add("b")
    write_case(project.cases, "not a case", ".hidden")
    assert project.collect("-k", "batch=2,tp=2 or b.yaml") == [
        f"cases/a.yaml::a/{CELL},tp=2",
        f"cases/b.yaml::b/{CELL}",
    ]
    options = ["--lockstep-set=matrix.seed=[5]", "--lockstep-set=matrix.layout={}", "--lockstep-stress=1"]
    assert project.collect("--strict-markers", "-m", "lockstep and nightly and not xfail", *options) == [
        "cases/a.yaml::a/seed=5,dtype=float32,batch=2",
        *(
            f"cases/a.yaml::a/seed=5,dtype=float32,batch=2,preset=stress-{label}"
            for label in ("1", "nan", "inputs-x16", "inputs-x1024", "weights-x2", "weights-x8")
        ),
    ]
    assert project.pytest("--setup-plan").ret == 0
    assert project.launches == []


def test_the_options_reach_the_run(project):
    project.add("a", layout=[{}, {"tp": 2}])
    options = ["stress=1", "set=matrix.seed=7", "ranks=1", "skip-wide", "device=cpu", "out=results/mine"]
    result = project.pytest("-k", "stress-1", *(f"--lockstep-{each}" for each in options))
    result.assert_outcomes(passed=1, skipped=1, deselected=12)
    assert project.launches[0][0] == "a/seed=7,dtype=float32,batch=2,preset=stress-1"
    assert json.loads((project.root / "results/mine/run.json").read_text())["origin"]["device"] == "cpu"

    again = project.pytest("-k", "stress-1", *(f"--lockstep-{each}" for each in options))
    again.assert_outcomes(failed=2, deselected=12)
    again.stdout.fnmatch_lines(["*results/mine already holds a run*"])


def test_a_file_that_is_not_a_valid_case_is_a_collection_error(project):
    project.add("a")
    project.add("b", name="a")
    project.add("typo", stor="all")
    write_case(project.cases, {"services": {}}, "z-compose")
    result = project.pytest("cases")
    result.assert_outcomes(errors=3)
    result.stdout.fnmatch_lines(
        [
            "*b.yaml: error: the case in *a.yaml is also named 'a'*",
            "*typo.yaml:*: error: unknown key 'stor'*",
            "*z-compose.yaml:*: error: *",
        ]
    )
    result.stdout.no_fnmatch_line("*.py:*")


def test_without_the_flag_nothing_is_collected_or_imported(project):
    project.add("a")
    project.pytester.makepyfile(
        """
        import sys

        def test_modules():
            loaded = {name for name in sys.modules if name.startswith(("lockstep", "torch"))}
            assert loaded == {"lockstep", "lockstep.pytest_plugin"}
        """
    )
    project.pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_more_ids_than_fit_on_a_command_line(project):
    project.add("a", name="a" * 200, seed=list(range(3000)), layout=[{"tp": 2}])
    # The limit of a command line is a quarter of the stack's.
    command = f'ulimit -s 2048; exec "{sys.executable}" -m pytest --lockstep -q "$@"'
    flags = ["--lockstep-ranks=1", "--lockstep-skip-wide"]
    project.pytester.run("bash", "-c", command, "-", *flags).assert_outcomes(skipped=3000)
    assert [len(ids) for ids in project.launches] == [3000]


@pytest.mark.skipif(not importlib.util.find_spec("xdist"), reason="pytest-xdist is not installed")
def test_the_workers_of_xdist_share_one_launch(project):
    project.add("a", seed=list(range(8)))
    result = project.pytest("-n", "2", "-v", "-k", "not seed=0")
    result.assert_outcomes(passed=7)
    result.stdout.fnmatch_lines_random(["[[]gw0]*PASSED*", "[[]gw1]*PASSED*", "lockstep: results in *"])
    assert [len(ids) for ids in project.launches] == [7]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_pytest_stops_the_ranks(project, stop, monkeypatch):
    # A killed pytest leaves its temporary files.
    monkeypatch.setenv("TMPDIR", str(project.root))
    project.add("a", seed=list(range(500)))
    command = [sys.executable, "-m", "pytest", "--lockstep", "--lockstep-out=run"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        # A test run in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: process.poll() is not None or events(project.root / "run", "loaded"))
        started = descendants_of(process.pid)
        process.send_signal(stop)
        output = process.communicate(timeout=TIMEOUT_SECONDS)[0]
    assert len(started) >= 3
    assert (process.returncode != 0, "passed" in output) == (True, False)
    wait_until(lambda: all(state_of(pid) == "Z" for pid in started))
    assert len(events(project.root / "run", "loaded")) < 500
