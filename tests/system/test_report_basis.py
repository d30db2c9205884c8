"""What a pass rests on, and what changed since the baseline, in every report. The runs are fake."""

import html
import json

import jsonschema
import pytest
from conftest import ROOT
from reports import chromium, fake_entry, open_cell, opened, write_run

BASIS = {"noise": {"oracle": 7, "jitter": 2}, "flipped": 3, "warm_up": True, "left_out": ["<b>text (a str)"]}
PASS = fake_entry("passes", basis=BASIS)
STATUSES = {"a": ("diverged", "error"), "b": ("diverged", "xfail"), "c": ("pass", "xfail")}


def known(largest_error):
    entry = fake_entry("known", "xfail", tap="output[1]", basis=BASIS | {"left_out": []})
    entry["first_divergence"] |= {"key": "<i>logvar", "largest_error": largest_error}
    return entry


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    home = tmp_path_factory.mktemp("basis")
    before, now = (
        write_run(
            home / str(day),
            [PASS, known(error), *(fake_entry(case, pair[day]) for case, pair in STATUSES.items())],
        )
        for day, error in enumerate((0.1, 0.9))
    )
    return ["report", now, "--baseline", before]


@pytest.fixture(scope="module")
def report(request, lockstep, command):
    """The name and the text of one report."""
    name, folder = request.param, command[1]
    text = lockstep(*command, *(["--markdown"] if name == "markdown" else [])).stdout
    if name == "trace":
        text = lockstep("trace", folder, "known").stdout
    elif name == "junit":
        text = html.unescape((folder / "junit.xml").read_text())
    elif name in ("page", "panel"):
        with chromium() as browser, opened(browser, folder) as page:
            page.locator("#remarks summary", has_text="Known divergences").click()
            page.locator("#remarks li").first.wait_for()
            text = (page.locator("main") if name == "page" else open_cell(page, PASS)).inner_text()
            assert page.locator("b, i").count() == 0
    return name, text


def in_reports(*names):
    return pytest.mark.parametrize("report", ["terminal", "junit", "page", *names], indirect=True)


@in_reports("markdown", "panel")
def test_a_pass_says_what_it_rests_on(report):
    _, text = report
    assert "100% of 9 taps compared; noise from the oracle and jitter (7 and 2 taps); 3 near ties" in text
    assert "left out: <b>text (a str)" in text


@in_reports("trace")
def test_the_first_divergence_has_its_key(report):
    assert "output[1] (<i>logvar)" in report[1]


@in_reports("markdown")
def test_no_change_is_hidden(report):
    name, text = report
    assert "the relative error rose from 0.1 to 0.9" in text
    assert name == "junit" or "1 far worse" in text
    step = {"terminal": "{} -> {}", "markdown": "was `{}`, now `{}`"}.get(name, "was {}, now {}")
    for pair in STATUSES.values():
        assert step.format(*pair) in text


def test_the_schema_describes_the_json(lockstep, command):
    record = json.loads(lockstep(*command, "--json").stdout)
    definitions = json.loads((ROOT / "schemas/run.schema.json").read_text())["definitions"]
    entry = record["combinations"][1]
    assert entry["first_divergence"]["tap"] == "output[1]"
    assert record["changes"]["worse"] == [{"id": entry["id"], "before": 0.1, "now": 0.9}]
    parts = {"combination": entry, "divergence": entry["first_divergence"], "basis": entry["basis"]}
    for name, value in (parts | {"changes": record["changes"]}).items():
        jsonschema.validate(value, {"$ref": f"#/definitions/{name}", "definitions": definitions})
        assert set(value) == set(definitions[name]["properties"])
