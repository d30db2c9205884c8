"""`lockstep diff` against numpy and PyTorch, on files that numpy, safetensors and lockstep wrote."""

import json
import random
import shutil
import zipfile

import h5py
import numpy
import pytest
import torch
from conftest import example_case
from safetensors.numpy import save_file

FAULT = "fault.mask_not_interleaved"
WRITERS = {
    "a.safetensors": lambda file, arrays: save_file({k: v.copy() for k, v in arrays.items()}, file),
    "stored.npz": lambda file, arrays: numpy.savez(file, **arrays),
    "deflated.npz": lambda file, arrays: numpy.savez_compressed(file, **arrays),
}


@pytest.fixture
def dump(tmp_path):
    def write(arrays, kind="stored.npz"):
        file = tmp_path / f"{len(list(tmp_path.iterdir()))}-{kind}"
        WRITERS[kind](file, arrays)
        return file

    return write


@pytest.fixture
def diff(lockstep):
    def call(*arguments):
        """The exit code, and all tensors that are not identical."""
        result = lockstep("diff", *arguments, "--json")
        assert result.code != 2, result.stderr
        return result.code, [each for file in json.loads(result.stdout)["files"] for each in file["tensors"]]

    return call


def states(tensors):
    return {each["name"]: each["state"] for each in tensors}


def some_arrays():
    chance = numpy.random.default_rng(0)
    return {
        "wide": chance.normal(size=(300, 500)).astype("f4"),
        "half": chance.normal(size=(7, 3)).astype("f2"),
        "transposed": chance.normal(size=(2, 3, 5)).T,
        "ids": chance.integers(0, 9, size=11),
        "mask": chance.random(5) < 0.5,
        "scalar": numpy.array(2.5),
    }


@pytest.mark.parametrize("left", WRITERS)
@pytest.mark.parametrize("right", WRITERS)
def test_any_two_kinds_of_dump_agree_with_numpy(dump, diff, left, right):
    a, b = some_arrays(), some_arrays()
    first = dump(a, left)
    assert diff(first, dump(b, right), "--rule", "bitwise") == (0, [])

    b["wide"] += numpy.random.default_rng(1).normal(0, 1e-5, (300, 500)).astype("f4")
    b["transposed"][1, 2, 0] += 1e-9
    b["ids"][3] += 1
    code, tensors = diff(first, dump(b, right))
    assert (code, states(tensors)) == (1, {"wide": "differs", "transposed": "close", "ids": "differs"})
    (wide,) = (each for each in tensors if each["name"] == "wide")
    ours, theirs = a["wide"].astype(float), b["wide"].astype(float)
    assert wide["max_difference"] == pytest.approx(abs(theirs - ours).max())
    assert wide["relative_error"] == pytest.approx(numpy.linalg.norm(theirs - ours) / numpy.linalg.norm(ours))
    outside = ~torch.isclose(torch.tensor(theirs), torch.tensor(ours), rtol=1.3e-6, atol=1e-5)
    assert wide["mismatched"] == outside.sum()


def test_each_rule_works_and_rejects_the_flags_of_other_rules(dump, diff, lockstep):
    exact = numpy.random.default_rng(0).normal(size=4096)
    oracle, a = dump({"x": exact}), dump({"x": exact.astype("f4")})
    near, far = (dump({"x": (exact * by).astype("f4")}) for by in (1 + 1e-7, 1 + 5e-6))
    assert [diff(a, b, "--oracle", oracle)[0] for b in (near, far)] == [0, 1]
    assert diff(a, far, "--oracle", oracle, "--factor", 100)[0] == 0
    assert [diff(a, far, "--atol", 0, "--rtol", rtol)[0] for rtol in (1e-5, 1e-6)] == [0, 1]
    assert diff(a, near, "--rule", "bitwise")[0] == 1
    assert states(diff(a, near, "--oracle", dump({"y": exact}))[1]) == {"x": "inconclusive"}
    for flags in (
        ["--rule", "calibrated"],
        ["--rule", "bitwise", "--rtol", 1],
        ["--factor", 2],
        ["--taps", "y"],
    ):
        assert lockstep("diff", a, near, *flags).code == 2


def test_uncompared_tensors_do_not_pass(dump, diff):
    x = numpy.arange(6.0)
    both = dump({"x": x, "y": x})
    assert diff(both, dump({"x": x, "y": x.reshape(2, 3)}))[0] == 1
    assert diff(both, dump({"x": x, "y": x * numpy.nan}))[0] == 1
    code, tensors = diff(both, other := dump({"x": x, "z": x}))
    assert (code, states(tensors)) == (3, {"y": "only_in_a", "z": "only_in_b"})
    assert diff(both, other, "--taps", "x") == diff(both, other, "--ignore", "y", "--ignore", "z") == (0, [])
    assert diff(both, both, "--ignore", "*")[0] == 3
    for nothing in ({}, {"x": x[:0]}, {"x": x, "words": numpy.array(["a"])}):
        assert diff(dump(nothing), dump(nothing))[0] == 3


def test_a_zip64_archive_is_read(dump, diff, monkeypatch):
    plain = dump(some_arrays())
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    large = dump(some_arrays(), "deflated.npz")
    assert b"PK\x06\x06" in large.read_bytes()
    assert diff(plain, large) == (0, [])


@pytest.mark.parametrize("kind", ["stored.npz", "deflated.npz"])
def test_a_damaged_archive_gets_no_verdict(dump, lockstep, tmp_path, kind):
    good = dump({"x": numpy.arange(9.0), "y": numpy.ones(3)}, kind)
    whole, damaged, chance = good.read_bytes(), tmp_path / "damaged.npz", random.Random(0)
    codes = set()
    for place in chance.sample(range(len(whole)), 40):
        damaged.write_bytes(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
        result = lockstep("diff", good, damaged, "--rule", "bitwise")
        # Damage to a date or a version field is harmless.
        assert result.code in (2, 3) or "2 identical" in result.stdout, (place, result.output)
        codes.add(result.code)
        if place % 4 == 0:
            damaged.write_bytes(whole[:place])
            assert lockstep("diff", good, damaged).code == 2
    assert codes == {0, 2, 3}


@pytest.fixture(scope="module")
def run(run_case):
    return run_case(example_case(matrix={"batch": 2, "patch": ["none", FAULT], "layout": {"ulysses": 2}}))


def test_two_activation_files_diverge_where_the_run_reported(run, diff):
    good, faulty = run.one(patch="none"), run.one(patch=FAULT)
    files = [run.folder / each["activations"] for each in (good, faulty)]
    for flags in ([], ["--oracle", run.folder / good["oracle"]]):
        code, tensors = diff(*files, *flags)
        first = next(each for each in tensors if each["state"] == "differs")
        assert (code, first["name"]) == (1, faulty["first_divergence"]["tap"])


def test_an_activation_file_against_a_dump_of_its_batch_or_of_one_sample(run, dump, diff):
    file = run.folder / run.one(patch="none")["reference"]
    with h5py.File(file) as opened:
        outputs = [opened[f"samples/{sample}/taps/output"][()] for sample in (0, 1)]
    only = ["--taps", "output"]
    assert diff(file, dump({"output": numpy.concatenate(outputs)}, "a.safetensors"), *only) == (0, [])
    assert diff(file, dump({"output": numpy.concatenate(outputs[::-1])}), *only)[0] == 1
    second = dump({"output": outputs[1]})
    assert [diff(second, file, *only, "--sample", sample)[0] for sample in (0, 1)] == [1, 0]
    assert diff(second, file, *only)[0] == diff(second, file, "--sample", 1)[0] == 3


def test_two_runs_are_compared_file_by_file(run, diff, lockstep, tmp_path):
    other = shutil.copytree(run.folder, tmp_path / "other")
    good, faulty = (other / run.one(patch=patch)["activations"] for patch in ("none", FAULT))
    assert diff(run.folder, other, "--rule", "bitwise") == (0, [])
    shutil.copy(faulty, good)
    assert [diff(run.folder, other, "--rule", rule)[0] for rule in ("allclose", "calibrated")] == [1, 1]
    assert diff(run.folder, other, "--only", "*fault*")[0] == 0

    with h5py.File(faulty, "r+") as opened:
        opened["samples/1/taps/output"][0, 0, 0] += 1
    code, (damaged,) = diff(other, other, "--only", "*fault*")
    assert (code, damaged["state"], "checksum" in damaged["note"]) == (3, "unreadable", True)
    faulty.unlink()
    assert "1 file not compared" in lockstep("diff", run.folder, other).stdout
    assert lockstep("diff", run.folder, good).code == 2


@pytest.fixture(scope="module")
def padded(run_case):
    """Of 8 text positions, the first sample has 2 that are real."""
    return run_case(example_case(matrix={"batch": 2, "padding": ["keep", "trim"]}))


def test_padding_is_left_out_and_a_real_position_is_not(padded, dump, diff, lockstep):
    kept, trimmed = (padded.folder / each["activations"] for each in padded.combinations)
    reference = padded.folder / padded.combinations[0]["reference"]
    for other in (kept, reference):
        result = lockstep("diff", other, trimmed, "--atol", 1e-3)
        assert (result.code, "padded elements left out" in result.stdout) == (0, True), result.output
    assert diff(kept, trimmed, "--oracle", padded.folder / padded.combinations[0]["oracle"])[0] == 0

    def harmed_at(position):
        with h5py.File(kept) as opened:
            text = opened["samples/0/taps/txt_in"][()]
        text[0, position] += 1
        return dump({"txt_in": text})

    flags = ["--taps", "txt_in", "--sample", 0]
    assert [diff(kept, harmed_at(position), *flags)[0] for position in (1, 2)] == [1, 0]
    assert [diff(harmed_at(position), trimmed, *flags)[0] for position in (1, 2)] == [1, 0]


def test_the_references_of_two_runs_are_compared_without_their_padding(padded, diff, tmp_path):
    other = shutil.copytree(padded.folder, tmp_path / "other")
    name = padded.combinations[0]["reference"]
    # The trimmed combination stands in for a reference whose kernel leaves zeros in the padding.
    shutil.copy(other / padded.combinations[1]["activations"], other / name)
    with h5py.File(other / name, "r+") as opened:
        del opened.attrs["placements"]
        opened.attrs["role"] = numpy.bytes_("reference")
    assert diff(padded.folder / name, other / name, "--atol", 1e-3)[0] == 1
    assert diff(padded.folder, other, "--atol", 1e-3)[0] == 0


def test_different_lengths_are_reported_and_hide_no_position(padded, run_case, diff, lockstep):
    longer = run_case(padded.case_file, "--set", "dims.text.lengths=[3,6]", "--only", "*trim*")
    files = [each.folder / each.combinations[-1]["activations"] for each in (padded, longer)]
    # The longest sample is as long as before, so the trimmed batch is the same.
    agreeing = lockstep("diff", *files, "--taps", "img_in")
    assert (agreeing.code, "The inputs differ: encoder_hidden_states" in agreeing.stdout) == (0, True)
    last = "transformer_blocks.1.txt_norm2"
    code, (tensor,) = diff(*files, "--taps", last, "--sample", 0)
    assert (code, tensor["elements"]) == (1, 8 * 64)
