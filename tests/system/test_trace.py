"""`lockstep trace`, with each metric recomputed from the stored tensors by h5py and numpy."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pytest
from conftest import Result, Run, example_case

Lockstep = Callable[..., Result]

# No other axis of the model is 7 or 23 long, so a tap's shape shows where its padding is.
TEXT, IMAGE, LENGTHS = 7, 16, [2, 5]
FAULT = "fault.mask_not_interleaved"
# torch.finfo's eps, and the defaults of torch.testing.assert_close.
EPSILON = {"float32": 2.0**-23, "bfloat16": 2.0**-7}
RTOL = {"float32": 1.3e-6, "bfloat16": 1.6e-2}
ATOL = 1e-5
LIMIT = {"float32": 10, "bfloat16": 3}


@pytest.fixture(scope="module")
def run(run_case: Callable[..., Run]) -> Run:
    matrix = {
        "dtype": ["float32", "bfloat16"],
        "batch": 2,
        "patch": ["none", FAULT],
        "layout": [{"ulysses": 2}, {"dp": 4}],
        "exclude": [{"patch": FAULT, "layout": {"dp": 4}}],
    }
    dims = {"image": IMAGE, "text": {"size": TEXT, "lengths": LENGTHS}}
    done = run_case(example_case(dims=dims, matrix=matrix, store="all"))
    assert done.code == 1, done.output
    return done


def combination(run: Run, dtype: str = "float32", patch: str = FAULT) -> dict[str, Any]:
    return run.one(dtype=dtype, patch=patch, layout={"ulysses": 2})


def traced(lockstep: Lockstep, run: Run, entry: dict[str, Any], *flags: object) -> dict[str, Any]:
    result = lockstep("trace", run.folder, entry["id"], "--json", *flags)
    assert result.code == 0, result.output
    return json.loads(result.stdout)


def real_positions(shape: tuple[int, ...], sample: int) -> list[np.ndarray]:
    """For each axis, the positions that are not padding."""
    padding = range(LENGTHS[sample], TEXT)
    return [np.delete(np.arange(n), padding) if n in (TEXT, TEXT + IMAGE) else np.arange(n) for n in shape]


def real_values(dataset: h5py.Dataset, sample: int) -> np.ndarray:
    values = dataset[()][np.ix_(*real_positions(dataset.shape, sample))]
    if np.iscomplexobj(values):
        values = np.stack([values.real, values.imag], axis=-1)
    return values.astype(np.float64)


def largest_row_norm(values: np.ndarray) -> float:
    lengths = np.cumprod(values.shape[::-1])
    row = next((length for length in lengths if length >= 64), values.size)
    return np.linalg.norm(values.reshape(-1, row), axis=1).max()


def noise_ratio(reference: np.ndarray, variant: np.ndarray, oracle: np.ndarray, epsilon: float) -> float:
    def ratio(size: Callable[[np.ndarray], Any]) -> float:
        error = size(variant - oracle)
        return error and error / max(size(reference - oracle), epsilon * size(oracle))

    return max(ratio(np.linalg.norm), ratio(largest_row_norm) / 2)


def scaled_by_channel(reference, *others):
    """Scales down each channel, and then each token, to three times the size at the first quintile."""
    arrays = [reference, *others]
    for axis in (-1, -2):
        squares = np.square(np.moveaxis(arrays[0], axis, 0)).reshape(reference.shape[axis], -1).sum(1)
        weights = np.sqrt(np.minimum(1, 9 * np.sort(squares)[(len(squares) - 1) // 5] / squares))
        arrays = [each * (weights if axis == -1 else weights[:, None]) for each in arrays]
    return arrays


def check_row(row: dict[str, Any], datasets: list[h5py.Dataset], dtype: str) -> None:
    shape, sample = datasets[0].shape, row["sample"]
    reference, variant, oracle = (real_values(each, sample) for each in datasets)
    for side, values in (("reference", reference), ("variant", variant)):
        summary = dict(row[side])
        assert summary.pop("shape") == list(shape), row["tap"]
        expected = {
            "mean_abs": abs(values).mean(),
            "sum": values.sum(),
            "min": values.min(),
            "max": values.max(),
        }
        assert summary == pytest.approx({**expected, "not_finite": 0}, rel=1e-9), row["tap"]

    difference = abs(variant - reference)
    epsilon = EPSILON[dtype] / (2 if datasets[0].id.get_type().get_size() == 2 else 1)
    expected = {
        "elements": reference.size,
        "max_difference": difference.max(),
        "mean_difference": difference.mean(),
        "median_difference": np.median(difference),
        "mismatched": np.count_nonzero(~np.isclose(variant, reference, rtol=RTOL[dtype], atol=ATOL)),
        "new_not_finite": 0,
        "relative_error": np.linalg.norm(difference) / np.linalg.norm(reference),
        "reference_error": np.linalg.norm(reference - oracle) / np.linalg.norm(oracle),
        "noise_ratio": noise_ratio(reference, variant, oracle, epsilon),
    }
    # A GELU's values have many scales, so lockstep may measure them again by channel.
    if ".net." in row["tap"] and row["noise_ratio"] > expected["noise_ratio"] * (1 + 1e-9):
        expected["noise_ratio"] = noise_ratio(*scaled_by_channel(reference, variant, oracle), epsilon)
    assert {key: row[key] for key in expected} == pytest.approx(expected, rel=1e-9, abs=0), row["tap"]
    assert row["state"] == ("diverged" if expected["noise_ratio"] > LIMIT[dtype] else "pass"), row["tap"]

    worst = np.unravel_index(difference.argmax(), difference.shape)
    position = [axis[i] for axis, i in zip(real_positions(shape, sample), worst, strict=False)]
    assert row["worst_index"] == (position if difference.any() else None), row["tap"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("patch", "status"), [("none", "pass"), (FAULT, "diverged")])
def test_figures_match_numpy(lockstep: Lockstep, run: Run, dtype: str, patch: str, status: str) -> None:
    entry = combination(run, dtype, patch)
    with (
        h5py.File(run.folder / entry["reference"]) as reference,
        h5py.File(run.folder / entry["activations"]) as variant,
        h5py.File(run.folder / entry["oracle"]) as oracle,
    ):
        order = [name.decode() for name in reference.attrs["tap_order"]]
        assert len(order) > 50
        for sample in range(len(LENGTHS)):
            trace = traced(lockstep, run, entry, "--sample", sample)
            assert trace["status"] == status
            assert [(row["tap"], row["sample"]) for row in trace["taps"]] == [(tap, sample) for tap in order]
            for row in trace["taps"]:
                path = f"samples/{sample}/taps/{row['tap']}"
                check_row(row, [file[path] for file in (reference, variant, oracle)], dtype)


def test_h5py_reads_the_attributes_inputs_and_figures(lockstep: Lockstep, run: Run) -> None:
    entry = combination(run, "bfloat16")
    with h5py.File(run.folder / entry["activations"]) as file:
        assert file.attrs["format_version"] == 1
        assert (file.attrs["combination"].decode(), file.attrs["role"].decode()) == (entry["id"], "variant")
        inputs = file["samples/1/inputs"]
        assert inputs["encoder_hidden_states_mask"].dtype == bool
        assert inputs["encoder_hidden_states_mask"][()].tolist() == [[i < LENGTHS[1] for i in range(TEXT)]]
        assert json.loads(inputs.attrs["plain"]) == {"img_shapes": [[[1, 4, 4]]]}
        figures = file["figures"][()]
    stored = [
        (row["tap"].decode(), row["state"].decode(), row["noise_ratio"])
        for row in figures
        if row["sample"] == 1
    ]
    printed = traced(lockstep, run, entry, "--sample", 1)["taps"]
    assert stored == [(row["tap"], row["state"], row["noise_ratio"]) for row in printed]


def test_each_tap_shows_its_worst_sample(lockstep: Lockstep, run: Run) -> None:
    entry = combination(run)
    samples = [traced(lockstep, run, entry, "--sample", i)["taps"] for i in range(len(LENGTHS))]
    shown = traced(lockstep, run, entry)["taps"]
    assert {row["sample"] for row in shown} == {0, 1}
    for row, *candidates in zip(shown, *samples, strict=True):
        assert row in candidates
        assert row["noise_ratio"] == max(each["noise_ratio"] for each in candidates)


def test_the_first_divergence_is_marked(lockstep: Lockstep, run: Run) -> None:
    entry = combination(run)
    first = entry["first_divergence"]["tap"]
    assert [row["tap"] for row in traced(lockstep, run, entry)["taps"] if row["first_divergence"]] == [first]

    result = lockstep("trace", run.folder, "float32*fault")
    lines = result.stdout.splitlines()
    assert (result.code, lines[:2]) == (0, [entry["id"], f"diverged: {entry['reason']}"])
    (mark,) = (i for i, line in enumerate(lines) if "^^^ first divergence" in line)
    above = [line for line in lines[:mark] if not line.startswith(" ")][-1].split()
    assert (above[0], above[-1]) == (first, "diverged")


def test_taps_drills_into_one_block(lockstep: Lockstep, run: Run) -> None:
    entry = combination(run)
    block = "transformer_blocks.1."
    everything = traced(lockstep, run, entry)["taps"]
    expected = [row for row in everything if row["tap"].startswith(block) or row["tap"] == "output"]
    assert len(expected) > 10
    assert traced(lockstep, run, entry, "--taps", "output", "--taps", f"{block}*")["taps"] == expected


def test_twin_shows_the_float32_figures(lockstep: Lockstep, run: Run) -> None:
    twin = traced(lockstep, run, combination(run, "bfloat16"), "--twin")
    assert twin["twin"]
    assert twin["taps"] == traced(lockstep, run, combination(run, "float32"))["taps"]


def test_a_skipped_combination_says_why(lockstep: Lockstep, run: Run) -> None:
    entry = run.one(dtype="float32", layout={"dp": 4})
    result = lockstep("trace", run.folder, entry["id"])
    assert result.code == 0
    assert (
        result.stdout == f"{entry['id']}\nskipped: {entry['reason']}\nThere are no figures: it was skipped.\n"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ulysses=2"], "'ulysses=2' matches 4 combinations"),
        (["float32,ulyses=2"], "the nearest are:\n  case/seed=0,dtype=float32,batch=2,ulysses=2\n"),
        (["float32*fault", "--taps", "nothing*"], "--taps 'nothing*' matches no tap"),
        (["float32*fault", "--sample", "2"], "there is no sample 2; the samples are 0 to 1"),
        (["float32*fault", "--sample", "one"], "--sample"),
        (["float32*fault", "--twin"], "has no float32 twin"),
    ],
)
def test_a_bad_selection_is_one_error(
    lockstep: Lockstep, run: Run, arguments: list[str], message: str
) -> None:
    result = lockstep("trace", run.folder, *arguments)
    assert (result.code, result.stdout, result.stderr.count("error:")) == (2, "", 1)
    assert message in result.stderr


def test_a_folder_that_is_not_a_run_is_one_error(lockstep: Lockstep, tmp_path: Path) -> None:
    result = lockstep("trace", tmp_path, "anything")
    assert (result.code, len(result.output.splitlines())) == (2, 1)
    assert str(tmp_path) in result.stderr
    assert "run.json" in result.stderr


def test_a_file_that_is_cut_short_is_one_error(lockstep: Lockstep, run: Run, tmp_path: Path) -> None:
    entry = combination(run)
    file = shutil.copytree(run.folder, tmp_path / "copy") / entry["activations"]
    file.write_bytes(file.read_bytes()[:-100])
    result = lockstep("trace", tmp_path / "copy", entry["id"])
    assert (result.code, result.output) == (
        2,
        f"lockstep: error: cannot read {file}: the file is cut short\n",
    )
