"""Names, reasons and tracebacks are escaped in every output, and can't put a file outside the run folder."""

import json
import os
import re
import subprocess

import junitparser
import pytest
from conftest import Run, write_case
from markdown_it import MarkdownIt
from python_cases import MODELS
from reports import chromium, fake_entry, open_cell, opened, write_run

CASE = "..<b>'\"$(touch hit)`touch hit`|@team &; @DATA@ é"
PATCH = "<i>$(touch hit);'@team"
# The escaped form of TEXT in python_models/unsafe_text.py.
SHOWN = r"</script><img src=x onerror=alert(1)> ]]> <!-- "
SHOWN += r"\x1b[31m\x07\xc2\x9b\xe2\x80\xae | ``` @team $(touch hit)"
CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("escaping")


@pytest.fixture(scope="module")
def run(lockstep, home):
    model = f"{MODELS}/unsafe_text.py"
    patches = {
        PATCH: {"python": f"{model}:diverge"},
        **{how: {"python": f"{model}:{how}"} for how in ("fail", "die")},
    }
    case = {
        "name": CASE,
        "model": {"python": f"{model}:Net"},
        "inputs": {"x": {"shape": ["batch", 5, 8]}},
        "patches": patches,
        "matrix": {"patch": list(patches)},
    }
    file = write_case(home, case, "it's $(touch hit) \udcff\x1b[31m")
    folder = home / "a/b/c/d/$(touch hit) \udcfe\x1b[31m"
    result = lockstep("run", file, "--out", folder, cwd=home)
    done = Run(result.code, result.stdout, result.stderr, file, folder)
    assert [each["status"] for each in done.combinations] == ["diverged", "error", "crashed"], done.output
    return done


def words_of(command, folder):
    """Splits a command as bash does."""
    printed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {command}"], cwd=folder)
    return [os.fsdecode(word) for word in printed.split(b"\0")[:-1]]


def test_in_the_terminal(run, lockstep):
    diverged = run.one(status="diverged")["id"]
    results = [
        run,
        lockstep("report", run.folder, "--baseline", run.folder),
        *(lockstep("explain", run.folder, each["id"], "--stored") for each in run.combinations[:2]),
        *(lockstep("trace", run.folder, each["id"]) for each in run.combinations[:2]),
        lockstep(
            "trace", run.folder, diverged, "--taps", run.one(id=diverged)["first_divergence"]["tap"] + "x"
        ),
        lockstep(
            "diff", *(run.folder / run.one(status="diverged")[key] for key in ("reference", "activations"))
        ),
    ]
    for result in results:
        assert SHOWN in result.output
        assert not CONTROLS.search(result.output), result.output


def test_in_xml(run):
    (suite,) = junitparser.JUnitXml.fromfile(str(run.folder / "junit.xml"))
    assert suite.name == CASE
    for case, each in zip(suite, run.combinations, strict=True):
        (result,) = case.result
        assert case.name == each["id"]
        assert SHOWN in result.message or each["status"] == "crashed"
        assert result.text.startswith(result.message)
        assert f"rerun: {each['rerun']}\n" in result.text


def spans_of(markdown):
    """Returns the code spans. Everything else must be lockstep's own text."""
    inline = []
    for block in MarkdownIt().enable(["table", "strikethrough"]).parse(markdown):
        assert block.type.removesuffix("_open").removesuffix("_close") in (
            *("heading", "paragraph", "bullet_list", "list_item", "inline"),
        )
        inline += block.children or []
    assert {token.type for token in inline} <= {"text", "code_inline", "strong_open", "strong_close"}
    assert re.fullmatch(r"[\w\s.,:()…]*", "".join(token.content for token in inline if token.type == "text"))
    return [token.content for token in inline if token.type == "code_inline"]


def test_in_markdown(run, lockstep):
    spans = spans_of(lockstep("report", run.folder, "--markdown").stdout)
    assert sum(SHOWN in span for span in spans) >= 2
    for each in run.combinations:
        assert {each["id"], each["rerun"]} <= set(spans)


def test_backticks_and_newlines_open_nothing_in_markdown(lockstep, tmp_path):
    reasons = ["`", "``a`", " a ", "a\\", "\n\n# title\n```\n@team", "`" * 300 + "@team"]
    write_run(tmp_path, [fake_entry(status="error", seed=i, reason=each) for i, each in enumerate(reasons)])
    spans = spans_of(lockstep("report", tmp_path, "--markdown").stdout)
    assert {each.replace("\n", "\\n") for each in reasons[:-1]} <= set(spans)


def test_in_html(run, home):
    with chromium() as browser, opened(browser, run.folder) as page:
        assert page.locator("#failing").text_content().count(SHOWN) >= 2
        for each in run.combinations:
            panel = open_cell(page, each)
            assert SHOWN in panel.text_content() or each["status"] == "crashed"
            assert page.locator("img, b, i").count() == 0
            assert not CONTROLS.search(page.locator("main").text_content() + panel.text_content())
            for command in panel.locator(".command code").all_text_contents():
                assert words_of(command, home)[-1] == each["id"]
        assert SHOWN in open_cell(page, run.one(status="diverged")).locator("svg.plot").text_content()
        page.reload()
        assert page.locator("#panel h2").text_content() == run.one(status="diverged")["id"]


def test_a_rerun_command_selects_its_combination_and_does_nothing_else(run, home, lockstep):
    for each in run.combinations:
        _, command, *arguments = words_of(each["rerun"], home)
        planned = json.loads(lockstep("plan", *arguments, "--json").stdout)["combinations"]
        assert (command, [one["id"] for one in planned]) == ("run", [each["id"]])


def test_no_file_lies_outside_the_run_folder(run, home):
    files = {file for file in home.rglob("*") if file.is_file()}
    assert {file for file in files if run.folder not in file.parents} == {run.case_file}
    assert not [file for file in files if file.name == "hit" or "escaped" in file.name]


@pytest.mark.parametrize("name", ["../up", "/abs", "..", "a\\b", "a\x1b[31mb"])
def test_a_case_name_that_is_a_path_is_rejected(lockstep, run, tmp_path, name):
    result = lockstep("run", run.case_file, "--set", f"name={json.dumps(name)}", "--out", tmp_path / "out")
    assert result.code == 2
    assert "can't be the name of a case" in result.stderr
    assert not CONTROLS.search(result.stderr)
    assert list(tmp_path.iterdir()) == []
