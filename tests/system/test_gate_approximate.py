"""`lockstep gate` with approximate patches and several settings. Nothing here depends on timings."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from benchmark_cases import FEW_ROUNDS, measure
from conftest import ROOT, write_case
from python_cases import MODELS
from reports import chromium, opened

CACHED = f"{MODELS}/cached.py"
BUDGET = {"relative_error": 0.04}
CASE = {
    "model": {"python": f"{CACHED}:Loop"},
    "inputs": {"x": {"shape": ["batch", 8]}},
    "steps": "net",
    "patches": {
        "cache": {"python": f"{CACHED}:reuse", "approximate": BUDGET},
        "rare": {"use": "cache", "options": {"every": 6}},
        "typo": {"use": "cache", "options": {"evry": 6}},
        "exact": {"python": f"{CACHED}:reuse", "options": {"every": 1}, "unverifiable": True},
        "memo": {"python": f"{CACHED}:with_state", "options": {"kind": "memo"}, "approximate": BUDGET},
        "late": {"use": "memo", "options": {"kind": "late"}},
        "stale": {
            "use": "memo",
            "options": {"kind": "stale"},
            "approximate": {"relative_error": 100},
            "check": {"warm_up": False},
        },
    },
}


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return write_case(tmp_path_factory.mktemp("cached"), CASE)


@pytest.fixture(scope="module")
def sweep(lockstep, case):
    flags = ["--patch", "cache", "--sweep", "every=1,2,6", "--out", case.parent / "report", *FEW_ROUNDS]
    code, result = measure(lockstep, "gate", case, *flags)
    assert (code, result["status"]) == (1, "fail")
    return result["settings"]


def test_a_sweep_has_the_figures_and_verdicts_of_a_run(sweep, run_case):
    assert [each["setting"] for each in sweep] == ["cache every=1", "cache every=2", "cache every=6"]
    assert [each["status"] for each in sweep] == ["error", "pass", "fail"]
    assert "never took effect" in sweep[0]["reasons"][0]
    assert "misses its budget" in sweep[2]["reasons"][0]
    skipped = [each["approximate"]["skipped_calls"] / each["approximate"]["module_calls"] for each in sweep]
    assert skipped == pytest.approx([0, 3 / 6, 5 / 6])
    run = run_case(CASE | {"matrix": {"patch": ["cache", "rare"]}}, "--device", "cpu")
    for gate, patch, status in [(sweep[1], "cache", "pass"), (sweep[2], "rare", "diverged")]:
        ran = run.one(patch=patch)
        assert (ran["status"], ran["approximate"], ran["steps"]) == (
            status,
            gate["approximate"],
            gate["steps"],
        )
        (module,) = gate["modules"]
        assert (module["name"], module["parity"], len(module["candidate"]["rounds_ms"])) == (
            "output",
            None,
            6,
        )


def test_the_page_plots_each_setting_and_the_budget(sweep, case):
    folder = case.parent / "report"
    suites = ElementTree.parse(folder / "junit.xml").getroot()
    assert [(each.get("errors"), each.get("failures")) for each in suites] == [
        ("1", "0"),
        ("0", "0"),
        ("0", "1"),
    ]
    with chromium() as browser, opened(browser, folder) as page:
        assert page.locator(".card tbody tr").count() == 3
        plot = page.locator(".tradeoff svg")
        assert {"every=1", "every=2", "every=6", "budget 0.04"} <= set(
            plot.locator("text").all_text_contents()
        )
        paths = [each.get_attribute("d") for each in plot.locator(".limit, .mark").all()]
    points = np.array([re.match(r"M([\d.]+) ([\d.]+)", path).groups() for path in paths], float)
    errors = [BUDGET["relative_error"], *(each["approximate"]["relative_error"] for each in sweep)]
    assert np.corrcoef(errors, points[:, 1])[0, 1] == pytest.approx(-1)
    assert np.corrcoef([each["modules"][0]["speedup"] for each in sweep], points[1:, 0])[
        0, 1
    ] == pytest.approx(1)


def test_state_between_requests_earns_no_speedup(lockstep, case):
    code, result = measure(
        lockstep, "gate", case, "--patch", "memo,stale", "--patch", "late,typo", *FEW_ROUNDS
    )
    memo, stale, late, typo = result["settings"]
    assert (code, [each["status"] for each in result["settings"]]) == (1, ["pass", "fail", "fail", "error"])
    # Three steps of four operators, and three of two. A repeated request would run none of them.
    assert memo["modules"][0]["candidate"]["operator_calls"] >= 18
    assert "leaks state between requests (output: after another request" in stale["reasons"][0]
    assert "leaks state between requests (after the timed rounds" in late["reasons"][0]
    assert "do not fit reuse(model, every=2): got an unexpected keyword argument 'evry'" in typo["reasons"][0]


def test_a_speedup_on_one_repeated_request_is_not_trusted(lockstep, case):
    flags = ["--set", f"inputs={json.dumps(CACHED + ':fixed_inputs')}", "--min-speedup", 0, *FEW_ROUNDS]
    budget = "patches.memo.approximate={cosine: 0.5}"
    result = lockstep("gate", case, "--patch", "memo,exact", "--set", budget, "--device", "cpu", *flags)
    assert result.code == 3, result.output
    assert re.search(r"memo +error .*x \(.* to .*\) +0\.\d+ +0\.9\d+ +[\d.]+ +50% ", result.stdout)
    assert re.search(r"exact +pass .* +- +- +- +- ", result.stdout)
    assert "memo: output: --min-speedup cannot be checked: the inputs do not change" in result.stdout


def test_a_built_in_family_is_gated_against_its_budget(lockstep):
    patch = "patches.half={autocast: bfloat16, approximate: {psnr: 20}}"
    flags = ["--set", patch, "--max-memory", "1", "--device", "cpu", *FEW_ROUNDS]
    result = lockstep("gate", ROOT / "cases/qwen-image.yaml", "--patch", "half", *flags)
    assert result.code == 1, result.output
    assert re.search(
        r"output: fail\n +budget +PSNR at least 20\n +result +relative error 0\.0", result.stdout
    )
    assert re.search(
        r"\n\noutput: the candidate's peak memory .* over --max-memory\ngate: fail\n$", result.stdout
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            ["cache", "--modules", "net"],
            "'cache' is approximate, so it is judged and timed on the whole model",
        ),
        (["cache", "--save-capture", "absent.h5"], "without --modules, --capture or --save-capture"),
        (["cache,exact", "--profiler-range", "baseline"], "take one patch with one setting"),
        (["cache,"], "--patch has an empty name"),
        (["cache", "--sweep", "every"], "--sweep takes an option's name and its values"),
        (["cache", "--sweep", "every=1", "--sweep", "every=2"], "--sweep names 'every' twice"),
        (["math_attention", "--sweep", "every=1"], "patch 'math_attention' has none"),
        (["cache", "--out", "README.md/report"], "--out: "),
    ],
)
def test_bad_input_is_rejected(lockstep, case, flags, message):
    result = lockstep("gate", case, "--patch", *flags)
    assert (result.code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_result_without_tensors_shows_leaked_state_too(lockstep, case):
    flags = ["--set", f"model.call={CACHED}:as_array", *FEW_ROUNDS]
    code, result = measure(lockstep, "gate", case, "--patch", "late", *flags)
    assert (code, result["notes"]) == (1, [])
    assert "leaks state" in result["reasons"][0]
