"""report.html for a history of runs and for very large runs, from fake run.json files."""

import json
import math
import shlex
import subprocess

import pytest
from conftest import example_case
from reports import chromium, fake_entry, open_cell, opened, write_run

LAYOUTS = [{}, *({axis: degree} for axis in ("tp", "sp", "ring") for degree in (2, 4, 8))]


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def elements(page):
    return page.evaluate("document.querySelectorAll('*').length")


def test_new_findings_come_first_and_the_history_has_each_run(browser, lockstep, tmp_path):
    histories = {
        "steady": ["pass", "pass", "pass"],
        "old": ["diverged", "diverged", "diverged"],
        "broke": ["pass", "pass", "crashed"],
        "flaky": ["pass", "timeout", "pass"],
        "late": [None, None, "pass"],
        "left": ["pass", "pass", None],
    }
    folders = [
        write_run(
            tmp_path / f"night-{day}",
            [fake_entry(case, history[day]) for case, history in histories.items() if history[day]],
            environment={"torch": f"2.1{day}"},
        )
        for day in range(3)
    ]
    assert lockstep("report", *folders).code == 3
    with opened(browser, folders[-1]) as page:
        assert page.locator("h1").text_content().endswith("2 of 5 combinations failed, 1 of them new")
        assert page.locator("section > h2").all_text_contents()[:3] == [
            "Newly failing 1",
            "Still failing 1",
            "Since the baseline",
        ]
        assert "broke/" in page.locator("#new").text_content()
        assert "2.11 → 2.12" in page.locator("#changes").text_content()
        for title, case in (("Fixed", "flaky"), ("New combinations", "late"), ("Gone", "left")):
            page.locator("#changes summary", has_text=title).click()
            assert (
                page.locator("#changes details", has_text=title).locator("li").inner_text().startswith(case)
            )

        runs, cases, unsteady = page.locator("#history tbody").all()
        assert runs.locator("td:first-child").all_text_contents() == [str(each) for each in reversed(folders)]
        assert set(cases.locator("tr").all_text_contents()) == {
            *("steady✓✓✓", "old✕✕✕", "broke✓✓↯", "flaky✓◷✓", "late··✓", "left✓✓·")
        }
        assert unsteady.locator(".strip").all_text_contents() == ["✓◷✓", "✓✓↯"]
        assert open_cell(page, fake_entry("flaky")).locator(".strip").text_content() == "✓◷✓"
        page.keyboard.press("Escape")
        page.get_by_label("newly failing").check()
        assert page.locator(".cell").all_text_contents() == ["↯crashednew"]


@pytest.mark.parametrize(
    ("statuses", "stopped", "headline"),
    [
        ([], None, "✓No combinations"),
        (["skipped"], None, "!0 of 1 combination passed, 1 skipped"),
        (["pass"], "shard 1 is missing", "!Incomplete: 1 of 1 combination passed"),
        (["pass", "not_run"], None, "!1 of 2 combinations passed, 1 not run"),
        (["pass", "xfail"], None, "✓1 of 2 combinations passed, 1 diverged as expected"),
    ],
)
def test_the_headline_shows_success_only_for_a_successful_run(
    browser, lockstep, tmp_path, statuses, stopped, headline
):
    write_run(
        tmp_path, [fake_entry(status=each, seed=seed) for seed, each in enumerate(statuses)], stopped=stopped
    )
    lockstep("report", tmp_path)
    with opened(browser, tmp_path) as page:
        assert page.locator("h1").text_content() == headline


def test_ten_thousand_combinations_make_a_small_page(browser, lockstep, run_case):
    real = run_case(example_case(matrix={"batch": 2}))
    files = {key: real.combinations[0][key] for key in ("activations", "reference", "oracle")}
    taps = real.combinations[0]["taps"]["compared"]
    tap = "transformer_blocks.0.attn.to_q"
    combinations = [
        fake_entry(case, "diverged" if seed % 10 == 0 else "pass", seed, layout, tap, **files)
        for case in ("case", "case-1", "case-2", "case-3")
        for seed in range(250)
        for layout in LAYOUTS
    ]
    write_run(real.folder, combinations)
    assert lockstep("report", real.folder).code == 1
    assert (real.folder / "report.html").stat().st_size < 5_000_000

    last = combinations[-1]
    quiet = fake_entry("case-2", seed=1, layout={"ring": 8})
    with opened(browser, real.folder) as page:
        assert page.locator("h1").text_content().endswith("1000 of 10000 combinations failed")
        assert elements(page) < 4000
        left_out = 10_000 - math.ceil(30_000 / taps) - math.ceil(8_000 / taps)
        assert f"{left_out:,} combinations" in page.locator("#left-out").text_content()
        shown = page.locator(".cell").count()
        page.get_by_role("button", name="Show more rows").first.click()
        assert page.locator(".cell").count() == shown + 300
        page.locator("input[value=diverged]").check()
        assert page.locator("#tally").text_content().startswith("1,000 of 10,000")
        assert elements(page) < 4000
        page.get_by_role("button", name="Clear").click()

        # The size budget goes to one example of each finding, and to the noisiest passes.
        page.keyboard.press("j")
        assert page.locator("#panel svg").count() == 2
        page.locator("#search").fill(last["id"])
        assert open_cell(page, last).locator("svg.plot").count() == 1
        page.locator("#search").fill(quiet["id"])
        trace, detail = open_cell(page, quiet).locator(".notice code").all_text_contents()

    assert json.loads(subprocess.check_output(f"{trace} --json", shell=True))["id"] == quiet["id"]
    assert shlex.split(detail)[1:] == ["report", str(real.folder), "--detail", quiet["id"]]
    # A run that is just over the budget shows the same, sooner.
    write_run(real.folder, [each for each in combinations if each["case"] == "case-2"][:300])
    subprocess.run(detail, shell=True, check=False, capture_output=True)
    with opened(browser, real.folder) as page:
        assert open_cell(page, quiet).locator("svg.plot").count() == 1
        assert open_cell(page, fake_entry("case-2", seed=1)).locator("svg").count() == 0
