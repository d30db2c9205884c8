"""junit.xml and Markdown, read by independent parsers."""

import re
from xml.etree import ElementTree

import junitparser
import pytest
from conftest import example_case, write_case
from markdown_it import MarkdownIt
from reports import fake_entry, write_run

OUTCOMES = {
    "pass": None,
    **dict.fromkeys(("xfail", "skipped"), junitparser.Skipped),
    **dict.fromkeys(("diverged", "xpass"), junitparser.Failure),
    **dict.fromkeys(("error", "crashed", "timeout", "not_run"), junitparser.Error),
}

# What Jenkins' junit-10.xsd allows of the elements that we write: required and optional attributes, children.
RESULT = (set(), {"type", "message"}, set())
JENKINS = {
    "testsuites": (set(), {"name", "time", "tests", "failures", "errors"}, {"testsuite"}),
    "testsuite": ({"name", "tests", "failures", "errors"}, {"time", "skipped"}, {"testcase"}),
    "testcase": ({"name"}, {"time", "classname"}, {"skipped", "error", "failure", "system-out"}),
    **dict.fromkeys(("skipped", "error", "failure"), RESULT),
    "system-out": (set(), set(), set()),
}


def junit(folder):
    for element in ElementTree.parse(folder / "junit.xml").iter():
        required, optional, children = JENKINS[element.tag]
        assert set(element.attrib) - optional == required, element.tag
        assert {child.tag for child in element} <= children
        assert re.fullmatch(r"\d+\.\d{3}", element.get("time", "0.000"))
    return junitparser.JUnitXml.fromfile(str(folder / "junit.xml"))


def totals(element):
    return element.tests, element.failures, element.errors, element.skipped, element.time


def test_junit_has_a_suite_for_each_case_and_an_outcome_for_each_status(lockstep, tmp_path):
    combinations = [
        fake_entry(case, status, seed) for seed, status in enumerate(OUTCOMES) for case in ("a", "b")
    ]
    assert lockstep("report", write_run(tmp_path, combinations)).code == 3
    document = junit(tmp_path)
    assert [(suite.name, totals(suite)) for suite in document] == [
        (name, (9, 2, 4, 2, 2.25)) for name in "ab"
    ]
    assert totals(document) == (18, 4, 8, 4, 4.5)
    cases = {case.name: case for suite in document for case in suite}
    for each in combinations:
        case, outcome = cases[each["id"]], OUTCOMES[each["status"]]
        assert (case.classname, case.time) == (each["case"], 0.25)
        assert [type(result) for result in case.result] == ([outcome] if outcome else [])
        for result in case.result:
            assert (result.type, result.message) == (each["status"], each["reason"])
            assert result.text.startswith(each["reason"])
            assert (each["rerun"] in result.text) == (each["status"] != "skipped")


@pytest.mark.parametrize(
    ("status", "stopped", "message"),
    [("skipped", None, "Nothing was compared"), ("pass", "a shard", "a shard")],
)
def test_a_run_that_proved_too_little_is_an_error_in_every_report(
    lockstep, tmp_path, status, stopped, message
):
    result = lockstep(
        "report", write_run(tmp_path, [fake_entry(status=status)], stopped=stopped), "--markdown"
    )
    assert (result.code, junit(tmp_path).errors) == (3, 1)
    assert message in result.stdout
    assert message in (tmp_path / "junit.xml").read_text()


def test_markdown_leads_with_what_is_new(lockstep, tmp_path):
    before = [
        fake_entry("old", "diverged"),
        fake_entry("mended", "error"),
        *(fake_entry("broke", seed=i) for i in (0, 1)),
    ]
    now = [
        fake_entry("old", "diverged"),
        fake_entry("mended"),
        *(fake_entry("broke", "diverged", i) for i in (0, 1)),
    ]
    write_run(tmp_path / "before", before)
    write_run(tmp_path / "now", now)
    assert lockstep("report", "now", "--baseline", "before", "--markdown", cwd=tmp_path).stdout == (
        """\
### lockstep: 3 of 4 combinations failed, 2 of them new

1 pass, 3 diverged in 3.0 s. Results in `now`, against `before`.

**Newly failing (2)**

- **diverged** `broke/seed=0,dtype=float32,batch=1` and 1 more like it
  - `the reason for diverged`
  - rerun: `lockstep run cases/broke.yaml --only broke/seed=0,dtype=float32,batch=1`

**Still failing or not run (1)**

- **diverged** `old/seed=0,dtype=float32,batch=1`
  - `the reason for diverged`
  - rerun: `lockstep run cases/old.yaml --only old/seed=0,dtype=float32,batch=1`

**Fixed (1)**

- `mended/seed=0,dtype=float32,batch=1`, was `error`

**Passed (1)**

- **pass** `mended/seed=0,dtype=float32,batch=1`
  - `100% of 9 taps compared; measure of noise not recorded`
"""
    )


@pytest.mark.parametrize(("rerun_length", "ending"), [(10, "and 20 more"), (7000, "The rest is in")])
def test_markdown_fits_a_comment_however_much_failed(lockstep, tmp_path, rerun_length, ending):
    combinations = [
        fake_entry(status="error", seed=seed, reason=f"{seed}" + "é" * 3000, rerun="r" * rerun_length)
        for seed in range(30)
    ]
    text = lockstep("report", write_run(tmp_path, combinations), "--markdown").stdout
    assert len(text) < 65_536
    assert ending in text.splitlines()[-1]
    assert "`" not in MarkdownIt().render(text)


def test_detail_that_matches_nothing_is_rejected(lockstep, tmp_path):
    result = lockstep("report", write_run(tmp_path, [fake_entry()]), "--detail", "other/*")
    assert (result.code, result.stderr) == (2, "lockstep: error: --detail 'other/*' matches no combination\n")


def test_an_unwritable_report_does_not_fail_the_run(lockstep, tmp_path):
    out = tmp_path / "run"
    command = ["run", write_case(tmp_path, example_case(matrix={"batch": 2})), "--out", out]
    assert lockstep(*command).code == 0
    assert totals(junit(out))[:4] == (1, 0, 0, 0)

    (out / "junit.xml.partial").mkdir()
    for name in ("run.json", "report.html"):
        (out / name).unlink()
    again = lockstep(*command, "--resume")
    assert again.code == 0
    assert f"warning: cannot write {out}/junit.xml" in again.stderr
    assert [(out / name).exists() for name in ("run.json", "report.html", "junit.xml")] == [True, True, False]
    assert lockstep("report", out).code == 3
