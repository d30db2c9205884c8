"""The page's plot of error by step and its pictures, in headless Chromium, against the stored tensors."""

import json
import math
import re
import shutil
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
from python_cases import MODELS, run_together
from reports import cell, chromium, open_cell, opened

WRONG_FRAME, WRONG_ROW, WRONG_COLUMN = 3, 13, 22


def case(size, form, patches=(), steps=8, **matrix):
    painter = f"{MODELS}/painter.py"
    patches = {name: {"python": f"{painter}:{name}"} for name in patches}
    if "step_cache" in patches:
        patches["step_cache"]["approximate"] = {"relative_error": 0.2, "psnr": 20}
    return {
        "model": {
            "python": f"{painter}:Painter",
            "parallelize": f"{painter}:split_tokens",
            "config": {"size": size, "form": form, "steps": steps},
        },
        "inputs": {"noise": {"shape": ["batch", math.prod(size) // 16, 48]}},
        "samples": 2,
        "steps": "denoiser",
        "patches": patches,
        "matrix": {"batch": 2, "patch": list(patches) or "none", **matrix},
    }


def ring(**options):
    return {"ring": 2, "options": options}


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    cases = {
        "halo": case([1, 32, 48], "tensor", layout=ring(lacks_halo=True)),
        "zigzag": case([1, 32, 48], "tensor", steps=1, layout=ring(zigzag=True)),
        "replica": case([1, 32, 48], "tensor", steps=1, layout=ring(wrong_rank=1)),
        "cache": case([1, 32, 48], "tensor", ["step_cache"], layout={"ring": 2}),
        "large": case([1, 16, 600], "tensor", ["one_wrong_pixel"], steps=1),
        "pil": case([5, 20, 24], "pil", ["one_wrong_pixel"], steps=1, layout={"ring": 2}),
        "numpy": case([5, 20, 24], "numpy", ["one_nan"], steps=1),
        "state": case([1, 16, 24], "tensor", ["counts_requests"], steps=1),
        "unstored": case([1, 16, 24], "tensor", ["one_wrong_pixel"], steps=1) | {"store": "none"},
    }
    done = run_together(run_case, tmp_path_factory, cases)
    assert done.code == 1, done.output
    return done


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def page(browser, run):
    with opened(browser, run.folder) as page:
        yield page


def both_sides(run, combination, panel, tap):
    """The reference's and the variant's values, in the sample that the panel shows."""
    sample = re.search(r"sample (\d+)", panel.locator(".pictures h3").text_content())[1]
    sides = []
    for key in ("reference", "activations"):
        with h5py.File(run.folder / combination[key]) as file:
            sides.append(file[f"samples/{sample}/taps"][tap][()].astype(float))
    return sides


def drawn(panel, side, row=0):
    """The colours of a canvas, as [rows, columns, 3]."""
    read = "c => [c.height, c.width, [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]]"
    height, width, values = panel.locator(f".{side} canvas").nth(row).evaluate(read)
    return np.reshape(values, (height, width, 4))[..., :3]


def edges(panel, row=0):
    path = panel.locator(".difference .edge").nth(row).get_attribute("d") or ""
    return {tuple(map(int, line)) for line in re.findall(r"M(\d+) (\d+)L(\d+) (\d+)", path)}


def points(plot, series):
    path = plot.locator(f".{series} .line").get_attribute("d")
    return np.array(re.findall(r"[ML](\S+) ([\d.]+)", path), float)


def test_the_pictures_have_the_pixels_of_both_sides_and_their_difference(page, run):
    halo = run.one(case="halo")
    panel = open_cell(page, halo)
    reference, variant = (each[0].transpose(1, 2, 0) for each in both_sides(run, halo, panel, "output"))
    np.testing.assert_allclose(drawn(panel, "reference"), (reference + 1) * 127.5, atol=0.51)
    np.testing.assert_allclose(drawn(panel, "variant"), (variant + 1) * 127.5, atol=0.51)
    difference = np.abs(variant - reference).max(-1)
    brightness = drawn(panel, "difference").sum(-1) / 765
    np.testing.assert_allclose(brightness, difference / difference.max(), atol=0.006)
    gain = re.search(r"amplified ([\d.]+)×", panel.text_content())[1]
    assert float(gain) == pytest.approx(2 / difference.max(), rel=0.05)
    # The fault is in the first row of tokens of each shard.
    assert brightness[16:20].mean() > 10 * brightness[12:16].mean()
    assert edges(panel) == {(0, 16, 48, 16)}
    assert panel.locator(".ranks").all_text_contents() == ["rank 0", "rank 1"]


def test_zigzag_shards_are_three_bands(page, run):
    panel = open_cell(page, run.one(case="zigzag"))
    assert edges(panel) == {(0, 8, 48, 8), (0, 24, 48, 24)}
    assert panel.locator(".ranks").all_text_contents() == ["rank 0", "rank 1", "rank 0"]


@pytest.mark.parametrize(("name", "shrink"), [("large", 3), ("replica", 1)])
def test_one_wrong_pixel_shows_in_a_large_picture_and_in_the_copy_of_one_rank(page, run, name, shrink):
    difference = drawn(open_cell(page, run.one(case=name)), "difference").sum(-1)
    assert np.argwhere(difference > 10).tolist() == [[WRONG_ROW // shrink, WRONG_COLUMN // shrink]]
    assert difference.max() == 765


def test_a_large_picture_is_averaged(page, run):
    large = run.one(case="large")
    panel = open_cell(page, large)
    reference = both_sides(run, large, panel, "output")[0][0, :, :15]
    means = reference.reshape(3, 5, 3, 200, 3).mean((2, 4)).transpose(1, 2, 0)
    np.testing.assert_allclose(drawn(panel, "reference")[:5], (means + 1) * 127.5, atol=0.51)


def test_a_list_of_pil_frames_is_a_video_with_its_worst_frame(page, run):
    video = run.one(case="pil")
    panel = open_cell(page, video)
    names = ["frame 0", "frame 2", "frame 3, with the largest difference", "frame 4"]
    assert panel.locator(".frame-name").all_text_contents() == names
    for row, frame in enumerate([0, 2, 3, 4]):
        reference, variant = both_sides(run, video, panel, f"output[frames.0.{frame}]")
        np.testing.assert_array_equal(drawn(panel, "reference", row), reference)
        np.testing.assert_array_equal(drawn(panel, "variant", row), variant)
    # 5 frames of 5 x 6 tokens: the second shard starts at the fourth token of the middle row of frame 2.
    assert [edges(panel, row) for row in range(4)] == [
        set(),
        {(12, 8, 24, 8), (12, 8, 12, 12), (0, 12, 12, 12)},
        set(),
        set(),
    ]


def test_a_nan_in_a_numpy_video_is_found_and_marked(page, run):
    panel = open_cell(page, run.one(case="numpy"))
    assert panel.locator(".frame-name").nth(2).text_content().startswith(f"frame {WRONG_FRAME}")
    assert drawn(panel, "difference", 2)[WRONG_ROW, WRONG_COLUMN].tolist() == [0, 255, 255]
    assert "cyan: not finite" in panel.text_content()
    assert panel.locator(".picture .edge").count() == 0


def test_the_panel_says_why_there_are_no_pictures_and_which_state_changed(page, run):
    assert "the run did not keep the output" in open_cell(page, run.one(case="unstored")).text_content()
    panel = open_cell(page, run.one(case="state"))
    assert "denoiser.requests" in panel.locator("dt:text-is('changed state') + dd").text_content()


def test_the_plot_has_the_error_of_each_step(page, run, lockstep):
    halo = run.one(case="halo")
    panel = open_cell(page, halo)
    plot = panel.locator(".step-plot")
    fields = {"result": "result_error", "inputs": "input_error", "noise": "noise"}
    drawn_points = np.concatenate([points(plot, series) for series in fields])
    values = np.array([step[field] for field in fields.values() for step in halo["steps"]])
    logs, heights = np.log10(values[values > 0]), drawn_points[values > 0, 1]
    np.testing.assert_allclose(np.polyval(np.polyfit(logs, heights, 1), logs), heights, atol=0.2)
    assert np.all(drawn_points[values == 0, 1] >= heights.max())
    crosses = re.findall(r"M(\S+) ", plot.locator(".crosses").get_attribute("d"))
    np.testing.assert_allclose(np.array(crosses, float), points(plot, "result")[5:, 0], atol=0.1)
    plot.focus()
    assert re.fullmatch(r"step 5: result .*, diverged", panel.locator(".steps .readout").text_content())

    assert "denoiser.embed (step 5)" in panel.locator("tr:has(.first-divergence)").text_content()
    assert "\ndenoiser.embed (step 5) " in lockstep("trace", run.folder, halo["id"]).stdout
    taps = json.loads(lockstep("trace", run.folder, halo["id"], "--json").stdout)["taps"]
    assert [tap["tap"] for tap in taps if tap["first_divergence"]] == ["denoiser.embed#6"]


def test_a_thousand_steps_with_gaps_and_zeros(browser, run, lockstep, tmp_path):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    record = json.loads((folder / "run.json").read_text())
    halo = next(each for each in record["combinations"] if each["case"] == "halo")
    blank = halo["steps"][0] | {"input_error": 0, "noise": None}
    halo["steps"] = [blank | {"step": i, "result_error": i * 1e-4 if i % 2 else None} for i in range(1000)]
    (folder / "run.json").write_text(json.dumps(record))
    lockstep("report", folder)
    with opened(browser, folder) as page:
        plot = open_cell(page, halo).locator(".step-plot")
        assert plot.locator(".result .points").get_attribute("d").count("M") == 500
        assert plot.locator(".noise").count() == 0
        assert "NaN" not in plot.inner_html()
        assert plot.locator("*").count() < 50


def test_an_approximate_pass_shows_its_figures_in_every_report(page, run, lockstep):
    cache = run.one(case="cache")
    assert cache["status"] == "pass", cache["reason"]
    found = cache["approximate"]
    assert cell(page, cache).text_content() == f"✓error {found['relative_error']:.2g}"
    calls = f"{found['skipped_calls']} of {found['module_calls']} module calls skipped"
    junit = ElementTree.parse(run.folder / "junit.xml").find(f".//testcase[@name='{cache['id']}']/system-out")
    markdown = lockstep("report", run.folder, "--markdown").stdout
    listed = page.locator("#passes .finding", has_text=cache["id"]).text_content()
    for text in (listed, junit.text, markdown):
        assert f"PSNR {found['psnr']:.3g} dB" in text
        assert calls in text
        assert "of 1 tap" not in text

    panel = open_cell(page, cache)
    assert panel.locator(".approximation .badge").all_text_contents() == [
        "✓budget: at most 0.2",
        "✓budget: at least 20 dB",
    ]
    assert panel.locator(".approximation td .name").all_text_contents() == [
        each["module"] for each in found["modules"]
    ]
    # The cache skips the steps 4, 5 and 7.
    assert panel.locator(".step-plot .skips").get_attribute("d").count("z") == 3
    assert "skipped" in panel.locator(".taps tr", has_text="denoiser.mix (step 4)").text_content()
    assert "measured" in panel.locator(".taps tr", has_text="denoiser.mix (step 6)").text_content()
    assert panel.locator("svg.plot .limit").count() == 0
    assert edges(panel) == {(0, 16, 48, 16)}
