"""`explain` and the heat map give positions on a tensor's own axes. Each case has one known wrong slice."""

import json

import jsonschema
import pytest
from conftest import ROOT
from python_cases import MODELS, run_together
from reports import chromium, open_cell, opened

SCHEMA = json.loads((ROOT / "schemas/explanation.schema.json").read_text())
SOURCE = MODELS / "one_wrong_slice.py"
PADDED = {"size": 6, "lengths": [5]}


def case(shape, wrong, form="same", **dims):
    return {
        "model": {
            "python": f"{SOURCE}:Net",
            "config": {"wrong": list(map(list, wrong.items())), "form": form},
        },
        "dims": dims,
        "inputs": {"x": {"shape": ["batch", *shape]}},
        "patches": {"spoil": {"python": f"{SOURCE}:spoil"}},
        "matrix": {"patch": "spoil"},
    }


# By name: the case, the tap's shape, the axes with a known name, and the keys that read it as a table.
TABLE = {"tokens", "channels"}
FORMS = {
    "video": (case([12, 2, 7, 5], {3: 4}), [1, 12, 2, 7, 5], {}, {"rows"}),
    "pixel": (case([12, 2, 7, 5], {3: 2, 4: 3}), [1, 12, 2, 7, 5], {}, {"rows"}),
    "heads_first": (case([4, 6, 8], {1: 2, 2: 3}), [1, 4, 6, 8], {}, {"rows"}),
    "tokens_last": (case([4, "time"], {2: 3}, time=9), [1, 4, 9], {}, {"rows"}),
    "tokens_first": (case([6, 8], {0: 3}, "tokens_first"), [6, 1, 8], {}, TABLE),
    "folded": (case([6, 8], {0: 3}, "folded"), [6, 8], {}, TABLE),
    "complex": (case([6, 8], {2: 5}, "complex"), [1, 6, 8], {}, {"tokens"}),
    "padded_last": (case([4, "text"], {2: 3}, text=PADDED), [1, 4, 6], {2: "token"}, TABLE),
    "padded_video": (case([3, "frames", 7, 5], {2: 1}, frames=PADDED), [1, 3, 6, 7, 5], {}, {"rows"}),
}


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    return run_together(run_case, tmp_path_factory, {name: form[0] for name, form in FORMS.items()})


@pytest.mark.parametrize("name", FORMS)
def test_the_wrong_slice_is_found_and_no_axis_is_named_by_a_guess(run, lockstep, name):
    written, shape, names, table_keys = FORMS[name]
    wrong = dict(written["model"]["config"]["wrong"])
    result = lockstep("explain", run.folder, run.one(case=name)["id"], "--stored", "--json")
    found = json.loads(result.stdout)
    jsonschema.validate(found, SCHEMA)
    assert (found["tap"], found["shape"]) == ("arrange", shape)
    assert [(each["axis"], each["name"], each["size"], each["wrong"]) for each in found["where"]["axes"]] == [
        (axis, names.get(axis), size, [[wrong[axis], wrong[axis] + 1] if axis in wrong else [0, size]])
        for axis, size in enumerate(shape)
        if size > 1
    ]
    assert set(found["where"]) - {"axes", "samples", "ranks"} == table_keys
    lines = [" ".join(line.split()) for line in found["text"].splitlines()]
    for axis, position in wrong.items():
        assert (
            f"{names[axis] + 's' if axis in names else f'axis {axis}'} {position} of {shape[axis]}" in lines
        )


def test_the_heat_map_is_drawn_on_the_axes_that_show_the_error(run):
    with chromium() as browser, opened(browser, run.folder) as page:
        panel = open_cell(page, run.one(case="pixel"))
        picture, readout = panel.locator("svg.heat-map"), panel.locator("svg.heat-map + .readout")
        assert picture.locator(".axis-label").all_text_contents() == ["axis 3", "axis 4"]
        assert "the largest error over axis 1, axis 2" in readout.text_content()
        picture.focus()
        for key in ["ArrowDown"] * 2 + ["ArrowRight"] * 2:
            page.keyboard.press(key)
        assert readout.text_content() == "axis 3 at 2, axis 4 at 2: no error"
        page.keyboard.press("ArrowRight")
        assert readout.text_content().startswith("axis 3 at 2, axis 4 at 3: error about 1")
