"""report.html of a real run, in headless Chromium, against `lockstep trace` and the tensors themselves."""

import json
import re
import shutil
from urllib.parse import urlencode

import h5py
import numpy as np
import pytest
from conftest import ROOT, example_case
from python_cases import MODELS
from reports import cell, chromium, open_cell, opened

FAULT = "fault.mask_not_interleaved"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def run(run_case):
    matrix = {
        "dtype": ["float32", "bfloat16"],
        "batch": 2,
        "patch": ["none", FAULT],
        "layout": [{}, {"tp": 2}, {"ulysses": 2}],
        "exclude": [{"patch": FAULT, "layout": [{}, {"tp": 2}]}],
    }
    done = run_case(example_case("demo", matrix=matrix, expect=[]))
    assert done.code == 1, done.output
    return done


@pytest.fixture(scope="module")
def failure(run):
    return run.one(patch=FAULT, dtype="float32")


@pytest.fixture
def page(browser, run):
    with opened(browser, run.folder) as page:
        yield page


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run.folder, tmp_path / "run")


def box(locator):
    return locator.evaluate(
        "e => { const {x, y, width, height} = e.getBBox(); return {x, y, width, height} }"
    )


def focused(page):
    return page.evaluate("document.activeElement.getAttribute('aria-label')")


def test_it_leads_with_what_failed_and_needs_no_colour(page, run, failure):
    assert page.title() == "lockstep: 2 of 8 combinations failed"
    first = page.locator("section").first
    assert first.locator("h2").text_content() == "Failing 2"
    assert failure["first_divergence"]["tap"] in first.text_content()
    assert page.locator(".cell").count() == len(run.combinations)
    for each in run.combinations:
        assert cell(page, each).text_content()[0] == {"pass": "✓", "diverged": "✕"}[each["status"]]
    assert page.locator("#left-out, #history, #without-scripts").count() == 0


def test_the_plot_and_the_table_have_the_figures_of_trace(page, run, failure, lockstep):
    taps = json.loads(lockstep("trace", run.folder, failure["id"], "--json").stdout)["taps"]
    first = next(index for index, tap in enumerate(taps) if tap["first_divergence"])
    panel = open_cell(page, failure)
    assert panel.locator(".command code").first.text_content() == failure["rerun"]

    plot = panel.locator("svg.plot")
    assert {"limit 10", f"first divergence: {taps[first]['tap']}"} <= set(
        plot.locator("text").all_text_contents()
    )
    points = np.array(re.findall(r"[ML](\S+) ([\d.]+)", plot.locator(".trend").get_attribute("d")), float)
    ratios = np.array([tap["noise_ratio"] for tap in taps])
    logs, heights = np.log10(ratios[ratios > 0]), points[ratios > 0, 1]
    line = np.polyfit(logs, heights, 1)
    assert line[0] < 0
    np.testing.assert_allclose(np.polyval(line, logs), heights, atol=0.2)
    assert box(plot.locator(".limit"))["y"] == pytest.approx(np.polyval(line, 1), abs=0.2)
    assert box(plot.locator(".first"))["x"] == pytest.approx(points[first, 0], abs=0.1)

    assert taps[first]["tap"] in panel.locator("tr:has(.first-divergence)").text_content()
    panel.get_by_role("button", name="earlier taps").click()
    rows = panel.locator(".taps tbody tr").evaluate_all(
        "rows => rows.map(r => [...r.cells].map(c => c.innerText))"
    )
    assert [row[0].split()[0] for row in rows] == [tap["tap"] for tap in taps]
    assert [row[1][1:] for row in rows] == [tap["state"] for tap in taps]
    assert [float(row[2]) for row in rows] == pytest.approx([tap["noise_ratio"] for tap in taps], rel=0.01)
    assert [float(row[6]) for row in rows] == pytest.approx([tap["max_difference"] for tap in taps], rel=0.05)
    panel.get_by_label("Find a tap").fill("to_out")
    assert panel.locator(".taps tbody tr").count() == sum("to_out" in tap["tap"] for tap in taps)


def test_the_heat_map_has_the_error_of_the_tensors_and_the_shard_edge(page, run, failure):
    first = failure["first_divergence"]
    path = f"samples/{first['sample']}/taps/{first['tap']}"
    with (
        h5py.File(run.folder / failure["activations"]) as own,
        h5py.File(run.folder / failure["reference"]) as ref,
    ):
        (error,) = np.abs(own[path][()] - ref[path][()])
    panel = open_cell(page, failure)
    picture = panel.locator("svg.heat-map")
    frame, edge = box(picture.locator(".frame")), box(picture.locator(".edge"))
    assert (edge["y"], edge["height"]) == (frame["y"] + frame["height"] / 2, 0)

    picture.focus()
    for step in range(1, 6):
        for key in ("ArrowDown", "ArrowRight", "ArrowRight"):
            page.keyboard.press(key)
        said = panel.locator("svg.heat-map + .readout").text_content()
        assert said.startswith(f"tokens {step}, channels {2 * step}: error about ")
        assert float(said.split()[-1]) == pytest.approx(error[step, 2 * step], rel=0.12)


def test_the_heat_map_hatches_padding(browser, copy, lockstep, failure):
    record = json.loads((copy / "run.json").read_text())
    (entry,) = (each for each in record["combinations"] if each["id"] == failure["id"])
    entry["first_divergence"] |= {"tap": "transformer_blocks.0.attn.to_add_out", "sample": 0}
    (copy / "run.json").write_text(json.dumps(record))
    lockstep("report", copy)
    with opened(browser, copy) as page:
        picture = open_cell(page, failure).locator("svg.heat-map")
        frame, padding = box(picture.locator(".frame")), box(picture.locator(".padding"))
        # Sample 0 has 2 real tokens of 8.
        assert (padding["y"] - frame["y"], padding["height"]) == (
            frame["height"] / 4,
            frame["height"] * 3 / 4,
        )


def test_the_plot_and_the_heat_map_name_the_key(browser, run_case):
    file = MODELS / "ordinary.py"
    keyed = run_case(
        {
            "model": {"python": f"{file}:Net", "config": {"ending": "dict"}},
            "inputs": {"x": {"shape": ["batch", 8, 32]}},
            "patches": {"swapped": {"python": f"{file}:bad_swapped_keys"}},
            "matrix": {"patch": "swapped"},
        }
    )
    label = "output[0] (mean)"
    with opened(browser, keyed.folder) as page:
        panel = open_cell(page, keyed.one())
        assert label in panel.locator("svg.plot").text_content()
        assert label in panel.locator("figure:has(svg.heat-map)").text_content()


def test_a_pass_opens_too_with_the_limit_of_its_dtype(page, run):
    panel = open_cell(page, run.one(dtype="bfloat16", layout={"tp": 2}))
    assert "limit 3" in panel.locator("svg.plot text").all_text_contents()
    assert [panel.locator(part).count() for part in ("svg.heat-map", ".taps", "svg .first")] == [1, 1, 0]


def test_filters_by_status_axis_and_text(page, run):
    def shown():
        labels = page.locator(".cell").evaluate_all("cells => cells.map(cell => cell.ariaLabel)")
        return {label.split(": ")[1] for label in labels}

    def ids(**fields):
        return {each["id"] for each in run.select(**fields)}

    page.locator("input[value=diverged]").check()
    assert shown() == ids(status="diverged")
    page.locator("select[name=dtype]").select_option("bfloat16")
    assert shown() == ids(status="diverged", dtype="bfloat16")
    assert page.locator("#tally").text_content().startswith("1 of 8 combinations")
    page.locator("select[name=layout]").select_option("tp=2")
    assert "Nothing matches" in page.locator("#matrix").text_content()
    page.get_by_role("button", name="Clear").click()
    assert shown() == ids()
    page.locator("#search").fill("TP=2 =float32")
    assert shown() == ids(dtype="float32", layout={"tp": 2})


def test_it_works_by_keyboard_alone(page, run, failure):
    page.keyboard.press("/")
    page.keyboard.type("jk")
    assert (page.locator("#search").input_value(), page.locator("#panel").is_hidden()) == ("jk", True)
    for key in ("Backspace", "Backspace", *["Tab"] * 6):
        page.keyboard.press(key)
    assert focused(page) == "pass: " + run.one(dtype="float32", layout={})["id"]
    for key in ("ArrowRight", "End", "ArrowDown", "ArrowDown", "ArrowLeft"):
        page.keyboard.press(key)
    assert focused(page) == "diverged: " + failure["id"]

    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.id") == "panel"
    assert page.locator("#panel h2").text_content() == failure["id"]
    page.keyboard.press("j")
    assert page.locator("#panel h2").text_content() == run.one(patch=FAULT, dtype="bfloat16")["id"]
    page.keyboard.press("k")
    page.locator("svg.plot").focus()
    assert page.locator("svg.plot + .readout").text_content().startswith(failure["first_divergence"]["tap"])
    page.keyboard.press("ArrowLeft")
    assert page.locator("svg.plot + .readout").text_content().endswith(", pass")
    page.keyboard.press("Escape")
    assert (page.locator("#panel").is_hidden(), focused(page)) == (True, "diverged: " + failure["id"])


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_an_address_opens_a_cell_and_text_has_contrast(browser, run, failure, scheme):
    def luminance(colour):
        parts = np.array(re.findall(r"\d+", colour), float) / 255
        return np.where(parts < 0.04045, parts / 12.92, ((parts + 0.055) / 1.055) ** 2.4) @ [
            0.2126,
            0.7152,
            0.0722,
        ]

    with opened(browser, run.folder, "#" + urlencode({"id": failure["id"]}), color_scheme=scheme) as page:
        assert page.locator("#panel h2").text_content() == failure["id"]
        paper = luminance(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        inks = page.locator("body *").evaluate_all(
            "all => [...new Set(all.map(e => getComputedStyle(e).color))]"
        )
    assert (paper > 0.5) == (scheme == "light")
    for ink in inks:
        dark, light = sorted([paper, luminance(ink)])
        assert (light + 0.05) / (dark + 0.05) >= 4.5, ink


def test_without_scripts_it_still_says_what_failed(browser, run, failure):
    with opened(browser, run.folder, java_script_enabled=False) as page:
        assert failure["id"] in page.locator("pre").inner_text()


def test_a_damaged_or_missing_file_is_named_and_the_rest_is_shown(browser, run, copy, lockstep, failure):
    lost, cut = run.select(layout={"tp": 2})
    (copy / lost["activations"]).unlink()
    (copy / cut["activations"]).write_bytes((copy / cut["activations"]).read_bytes()[:3000])
    (copy / failure["reference"]).write_text("not HDF5")
    assert lockstep("report", copy).code == 1
    with opened(browser, copy) as page:
        for each, file in ((lost, "activations"), (cut, "activations"), (failure, "reference")):
            panel = open_cell(page, each)
            assert each[file] in panel.locator(".problem").text_content()
            assert panel.locator("svg.plot").count() == (each is failure)


def test_it_shows_an_explanation_once_there_is_one(browser, page, copy, lockstep, failure):
    assert "lockstep explain" in open_cell(page, failure).text_content()
    explained = lockstep("explain", copy, failure["id"], "--stored")
    (saved,) = (copy / "explanations").glob("*.json")
    (copy / "explanations/damaged.json").write_text("[")
    lockstep("report", copy)
    with opened(browser, copy) as again:
        shown = open_cell(again, failure).locator(".explanation").text_content()
    assert shown == json.loads(saved.read_text())["text"]
    assert shown.strip() in explained.stdout


def test_it_shows_gates_and_profiles(browser, run, lockstep, tmp_path):
    case = [ROOT / "cases/demo.yaml", "--patch", "fused_qkv", "--json"]
    gate = json.loads(lockstep("gate", *case, "--rounds", 6, "--min-speedup", 1000).stdout)
    profile = json.loads(lockstep("profile", *case, "--peak-tflops", 1).stdout)
    files = {"gate": gate, "profile": profile, "cut": {"schema": 1, "kind": "profile", "id": "cut"}}
    for name, document in files.items():
        (tmp_path / name).write_text(json.dumps(document))
    result = lockstep("report", *(tmp_path / name for name in files), "--out", tmp_path, "--markdown")
    assert result.code == 1
    assert result.stdout.startswith("### lockstep: 1 of 1 gate failed")
    assert f'failures="{len(gate["modules"])}"' in (tmp_path / "junit.xml").read_text()

    with opened(browser, tmp_path) as page:
        for summary in page.locator("details:not([open]) > summary").element_handles():
            summary.click()
        rows = page.locator("#failing-gates table").first.locator("tbody tr").all_inner_texts()
        for row, module in zip(rows, gate["modules"], strict=True):
            assert module["name"] in row
            assert f"{module['baseline']['operator_calls']} → {module['candidate']['operator_calls']}" in row
        assert "candidate vs capture" in page.locator("#failing-gates").text_content()
        assert f"{profile['total_flops'] / 1e6:.3g} MFLOP" in page.locator("#profiles .card").text_content()
        assert "cut can't be shown" in page.locator("#profiles .problem").text_content()
        assert not re.search("undefined|NaN|null|object Object", page.locator("main").inner_text())
