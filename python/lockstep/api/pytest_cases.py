"""Collects combinations as pytest items, and gets all their verdicts from one `lockstep run`."""

import fcntl
import json
import re
import shutil
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from .launch import launch
from .program import LockstepError, flags, query
from .results import Combination, open_run

# -k allows neither sign, so both its expression and the ids are translated.
_FOR_KEYWORDS = str.maketrans("=,", ":+")


class CombinationItem(pytest.Item):
    def __init__(self, *, id: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.combination_id = id
        self.extra_keyword_matches.add(id.translate(_FOR_KEYWORDS))
        # The verdict, or why there is none.
        self.result: Combination | str = "it was not part of lockstep's run"

    def runtest(self) -> None:
        result = self.result
        if isinstance(result, str):
            pytest.fail(result, pytrace=False)
        if result.status == "skipped":
            pytest.skip(result.reason or "")
        if result.status == "xfail":
            pytest.xfail(result.reason or "")
        if result.status != "pass":
            # The short summary shows the first line, next to the id.
            first = result.first_divergence
            cause = first.tap if first else str(result.reason).partition("\n")[0]
            details = str(result).partition("\n")[2]
            pytest.fail(f"{result.status}: {cause}\n{details}", pytrace=False)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if excinfo.errisinstance(pytest.fail.Exception):
            # pytest reads the source of each frame even if it shows none, which is slow under pytest-xdist.
            excinfo.traceback = excinfo.traceback[-1:]
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        # With the bare name, -v would print its dots as "::".
        return self.path, 0, f"combination {self.name}"


class CaseFile(pytest.File):
    def __init__(self, *, cases: "Cases", **arguments: Any) -> None:
        super().__init__(**arguments)
        self._cases = cases

    def collect(self) -> Iterator[CombinationItem]:
        try:
            combinations = self._cases.plan(self.path)
        except LockstepError as error:
            raise self.CollectError(str(error)) from None
        self._add_markers(combinations[0]["tags"])
        for each in combinations:
            # "::" separates the parts of a node id.
            yield CombinationItem.from_parent(self, name=re.sub("::+", ":", each["id"]), id=each["id"])

    def _add_markers(self, tags: list[str]) -> None:
        # A marker that takes arguments, such as xfail, would change the outcome.
        with_arguments = {line.partition("(")[0] for line in self.config.getini("markers")}
        for tag in ["lockstep", *tags]:
            if tag not in with_arguments and re.fullmatch(r"[^\W_][\w.+-]*", tag):
                self.config.addinivalue_line("markers", f"{tag}: a tag of lockstep cases")
                self.add_marker(tag)


class Cases:
    """The hooks of a session with --lockstep. `options` are the flags of `lockstep run`, by name."""

    def __init__(self, config: pytest.Config, options: dict[str, Any]) -> None:
        self._config = config
        self._options = options
        self._files_by_name: dict[str, Path] = {}
        self._has_results = False
        config.option.keyword = config.option.keyword.translate(_FOR_KEYWORDS)
        config.addinivalue_line("markers", "lockstep: a combination of a lockstep case")
        # The workers of pytest-xdist learn of the one launch through this folder.
        if hasattr(config, "workerinput"):
            self._shared = Path(config.workerinput["lockstep_shared"])
        else:
            self._shared = Path(tempfile.mkdtemp(prefix="lockstep-pytest-"))
            config.add_cleanup(lambda: shutil.rmtree(self._shared))
        self._outcome_file = self._shared / "outcome.json"

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["lockstep_shared"] = str(self._shared)

    @pytest.hookimpl(trylast=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        # A run folder has copies of its cases.
        return True if (collection_path / "journal/fingerprints.json").exists() else None

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> CaseFile | None:
        session = parent.session
        if file_path.suffix not in (".yaml", ".yml", *[".json"] * session.isinitpath(file_path)):
            return None
        for path in (file_path, *file_path.parents):
            if session.isinitpath(path):
                break
            if path.name.startswith("."):
                return None
        return CaseFile.from_parent(parent, path=file_path, cases=self)

    def plan(self, file: Path) -> list[dict[str, Any]]:
        """Validates a case, and returns its combinations."""
        shared = flags({name: self._options[name] for name in ("set", "stress", "ranks", "skip_wide")})
        combinations: list[dict[str, Any]] = json.loads(query("plan", file, "--json", *shared))[
            "combinations"
        ]
        first = self._files_by_name.setdefault(combinations[0]["case"], file)
        if first != file:
            # This fails with lockstep's message about two cases of one name.
            query("plan", first, file, *shared)
        return combinations

    # The outermost wrapper, so that the launch counts towards no single test's time limit.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not self._has_results and _needs_verdict(item) and not self._config.getoption("setuponly", False):
            self._has_results = True
            items = [each for each in item.session.items if isinstance(each, CombinationItem)]
            self._set_results([each for each in items if _needs_verdict(each)])
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if (
            isinstance(item, CombinationItem)
            and isinstance(item.result, Combination)
            and report.when == "call"
        ):
            report.duration = item.result.seconds or 0.0
            if isinstance(report.longrepr, tuple):
                # A skip would otherwise be located in this file.
                report.longrepr = (str(item.path), 1, report.longrepr[2])
        return report

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._outcome_file.exists() and (
            folder := json.loads(self._outcome_file.read_text()).get("folder")
        ):
            terminalreporter.write_line(f"lockstep: results in {folder}")

    def _set_results(self, items: list[CombinationItem]) -> None:
        with (self._shared / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self._outcome_file.exists():
                # If this worker dies, the others fail instead of launching again.
                self._outcome_file.write_text(json.dumps({"error": "lockstep's run was interrupted"}))
                self._outcome_file.write_text(json.dumps(self._launch(items)))
            outcome = json.loads(self._outcome_file.read_text())
        if "error" in outcome:
            results = {item.combination_id: outcome["error"] for item in items}
        else:
            results = {each.id: each for each in open_run(outcome["folder"])}
        for item in items:
            item.result = results.get(item.combination_id, item.result)

    def _launch(self, items: list[CombinationItem]) -> dict[str, str]:
        files = list(dict.fromkeys(str(item.path) for item in items))
        # An id selects its stress variation by itself.
        options = self._options | {"stress": None, "only_from": "/dev/stdin"}
        ids = "\n".join(item.combination_id for item in items)
        try:
            run = launch(files, options, ids, self._show_progress, self._config.invocation_params.dir)
        except LockstepError as error:
            return {"error": str(error)}
        if run.stopped and not run.failures:
            return {"folder": str(run.folder), "error": run.stopped}
        return {"folder": str(run.folder)}

    def _show_progress(self, line: str) -> None:
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal and self._config.getoption("verbose") >= 0:
            terminal.write_line(line)
            terminal.flush()


def _needs_verdict(item: pytest.Item) -> bool:
    return isinstance(item, CombinationItem) and item.get_closest_marker("skip") is None
