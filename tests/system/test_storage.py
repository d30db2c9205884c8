"""`store`, `--max-bytes` and `--scratch` change what is on disk, and never a verdict or a figure."""

import json
import shutil
import time
from contextlib import suppress

import h5py
import numpy
import pytest
from conftest import example_case, write_case
from live_run import LiveRun, events
from python_cases import toy

FAULT = "fault.mask_not_interleaved"
MATRIX = {"batch": 2, "patch": ["none", FAULT], "layout": {"ulysses": 2}}
STORES = ["all", "auto", "failures", "none"]


def taps_in(folder, file):
    """By sample and name."""
    with h5py.File(folder / file) as opened:
        groups = {int(sample): group.get("taps", {}) for sample, group in opened["samples"].items()}
        return {(sample, name): taps[name][()] for sample, taps in groups.items() for name in taps}


def figures_in(folder, file):
    with h5py.File(folder / file) as opened:
        return opened["figures"][()].tobytes()


def verdicts(run):
    keys = ["status", "reason", "taps", "noise_ratio", "first_divergence"]
    return [[each[key] for key in keys] for each in run.combinations]


def bytes_in(folder):
    sizes = {}
    for file in list(folder.glob("activations/*")):
        with suppress(FileNotFoundError):
            sizes[file.lstat().st_ino] = file.lstat().st_size
    return sum(sizes.values())


def assert_tidy(run, scratch):
    assert not list(scratch.iterdir())
    assert not [file for file in run.folder.rglob("*") if file.is_symlink() or file.suffix == ".partial"]


@pytest.fixture(scope="module")
def stores(run_case, tmp_path_factory):
    cases = tmp_path_factory.mktemp("cases")
    for store in STORES:
        write_case(cases, example_case(matrix=MATRIX, store=store), store)
    scratch = tmp_path_factory.mktemp("scratch")
    run = run_case(cases, "--scratch", scratch)
    assert run.code == 1, run.output
    assert_tidy(run, scratch)
    return run


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("patch", ["none", FAULT])
def test_each_store_keeps_its_tensors_and_all_figures(stores, lockstep, store, patch):
    whole, own = stores.one(case="all", patch=patch), stores.one(case=store, patch=patch)
    assert own["first_divergence"] == whole["first_divergence"]
    assert figures_in(stores.folder, own["activations"]) == figures_in(stores.folder, whole["activations"])
    for role in ("activations", "reference", "oracle"):
        is_kept = store != "none" and (store, patch, role) != ("failures", "none", "activations")
        expected = taps_in(stores.folder, whole[role]) if is_kept else {}
        numpy.testing.assert_equal(taps_in(stores.folder, own[role]), expected)
    assert lockstep("trace", stores.folder, own["id"]).code == 0


def output_and_taps_around_divergence(run, combination):
    with h5py.File(run.folder / combination["activations"]) as file:
        order = [name.decode() for name in file.attrs["tap_order"]]
    names = {"output"}
    if divergence := combination["first_divergence"]:
        place = order.index(divergence["tap"])
        names |= set(order[place - 2 : place + 3])
    return {(sample, name) for sample in (0, 1) for name in names}


@pytest.fixture(scope="module")
def unlimited(run_case):
    return run_case(example_case(matrix={**MATRIX, "seed": [0, 1, 2]}))


def test_under_max_bytes_the_peak_fits_and_the_divergence_is_kept(unlimited, tmp_path):
    limit = 4_600_000
    assert bytes_in(unlimited.folder) > 2 * limit
    with LiveRun(unlimited.case_file, tmp_path / "run", "--max-bytes", "4.6MB", "--ranks", 3) as live:
        peak = 0
        while live.process.poll() is None:
            peak = max(peak, bytes_in(live.folder))
            time.sleep(0.003)
        run = live.finish()
    assert verdicts(run) == verdicts(unlimited)
    assert bytes_in(run.folder) < peak <= limit
    assert "not all tensors fit" in run.stderr

    for each in run.combinations:
        kept = taps_in(run.folder, each["activations"])
        assert set(kept) == output_and_taps_around_divergence(run, each)
        for role in ("activations", "reference", "oracle"):
            ours, whole = taps_in(run.folder, each[role]), taps_in(unlimited.folder, each[role])
            numpy.testing.assert_equal([ours[key] for key in kept], [whole[key] for key in kept])


def test_under_dp_each_sample_keeps_the_taps_around_the_divergence(run_case):
    matrix = {"seed": [0, 1, 2], "batch": 2, "patch": FAULT, "layout": {"dp": 2, "ulysses": 2}}
    run = run_case(example_case(matrix=matrix), "--max-bytes", "4MB")
    assert set(run.statuses.values()) == {"diverged"}, run.output
    for each in run.combinations:
        assert set(taps_in(run.folder, each["activations"])) == output_and_taps_around_divergence(run, each)


def test_a_sweep_that_kept_nothing_gives_its_failures_tensors_when_they_are_rerun(stores, run_case):
    again = run_case(stores.case_file, "--rerun-failed", stores.folder, "--set", "store=all")
    assert again.code == 1, again.output
    own = again.one(id=stores.one(case="none", patch=FAULT)["id"])
    whole = stores.one(case="all", patch=FAULT)
    for role in ("activations", "reference", "oracle"):
        numpy.testing.assert_equal(taps_in(again.folder, own[role]), taps_in(stores.folder, whole[role]))


def test_a_plan_that_cannot_fit_is_rejected_before_it_starts(lockstep, tmp_path):
    def refusal(case, *flags):
        result = lockstep("run", write_case(tmp_path, case), "--out", tmp_path / "run", *flags)
        assert (result.code, (tmp_path / "run").exists()) == (2, False), result.output
        return result.stderr

    small = example_case(matrix=MATRIX)
    assert "--max-bytes is 1.0 MB; a reference and its oracle" in refusal(small, "--max-bytes", "1MB")
    assert "`store: all` keeps every tensor" in refusal({**small, "store": "all"}, "--max-bytes", "3M")
    assert "--max-bytes takes a size" in refusal(small, "--max-bytes", "3 parsecs")
    assert "--scratch cannot be used" in refusal(small, "--scratch", tmp_path / "case.yaml")

    huge = example_case(matrix={"seed": list(range(1000))}, samples=1000, store="all")
    huge["dims"]["image"] = 1024 * 1024
    huge["inputs"]["img_shapes"] = {"per_sample": [[[1, 1024, 1024]]]}
    assert "the run folder's disk has room for" in refusal(huge)


@pytest.mark.parametrize("scratch_survives", [True, False])
def test_resume_after_kill_9_needs_no_scratch_file(unlimited, tmp_path, scratch_survives):
    scratch, folder = tmp_path / "scratch", tmp_path / "run"
    flags = ["--max-bytes", "2MB", "--scratch", scratch, "--resume"]
    with LiveRun(unlimited.case_file, folder, *flags) as live:
        live.wait_for(lambda: any("batch=2" in each["run"] for each in events(folder, "ended")))
        seed = live.stop_in("batch=2").partition("/")[2].partition(",")[0]
        live.process.kill()
        live.finish()
    assert list(scratch.glob(f"*/*reference,{seed},*.h5"))
    if not scratch_survives:
        shutil.rmtree(scratch)
    run = LiveRun(unlimited.case_file, folder, *flags).finish()
    assert verdicts(run) == verdicts(unlimited), run.output
    assert_tidy(run, scratch)
    redone = {each["run"] for each in events(folder, "started", 2)}
    assert (f"case/reference,{seed},dtype=float32" in redone) != scratch_survives
    assert not redone & {each["run"] for each in events(folder, "ended", 1) if "batch=2" in each["run"]}


def test_a_pruned_reference_is_recomputed_when_needed(stores, lockstep, tmp_path):
    folder = shutil.copytree(stores.folder, tmp_path / "run")
    (folder / stores.one(case="none", patch=FAULT)["activations"]).unlink()
    run = LiveRun(stores.case_file, folder, "--resume").finish()
    assert verdicts(run) == verdicts(stores), run.output
    assert len(events(folder, "started", 2)) == 3
    assert not taps_in(folder, run.one(case="none", patch=FAULT)["reference"])


def test_a_python_model_over_the_quota_stops_the_run_and_damages_nothing(tmp_path):
    case = {"model": {"python": toy("Mlp")}, "inputs": {"x": {"shape": ["batch", 1024, 8]}}}
    case_file = write_case(tmp_path, {**case, "matrix": {"batch": 2}})
    run = LiveRun(case_file, tmp_path / "run", "--max-bytes", "200kB").finish()
    assert (run.code, set(run.statuses.values())) == (3, {"not_run"})
    assert "there is no room for its tensors" in run.report["stopped"]
    assert bytes_in(run.folder) == 0

    run = LiveRun(case_file, run.folder, "--max-bytes", "100MB", "--resume").finish()
    assert run.code == 0, run.output
    with h5py.File(run.folder / run.combinations[0]["activations"]) as file:
        assert len(file["samples/1/taps"]) == len(file.attrs["tap_order"])


def test_plan_counts_final_and_temporary_storage(stores, lockstep):
    plans = {store: lockstep("plan", stores.case_file / f"{store}.yaml", "--json") for store in STORES}
    none, whole = (json.loads(plans[store].stdout) for store in ("none", "all"))
    each = stores.one(case="all", patch="none")
    files = sum((stores.folder / each[role]).stat().st_size for role in ("reference", "oracle"))
    assert (none["bytes"], whole["working_bytes"]) == (0, 0)
    assert none["working_bytes"] == pytest.approx(files, rel=0.1)


def test_resume_leaves_alone_a_file_that_the_user_has_linked(stores, tmp_path):
    folder = shutil.copytree(stores.folder, tmp_path / "run")
    link = folder / stores.one(case="failures", patch=FAULT)["reference"]
    moved = link.rename(tmp_path / "on-another-disk.h5")
    link.symlink_to(moved)
    assert LiveRun(stores.case_file, folder, "--resume").finish().code == 1
    assert (moved.exists(), link.is_symlink()) == (True, True)


@pytest.mark.parametrize("flags", [[], ["--max-bytes", "20MB"]])
def test_a_damaged_reference_does_not_keep_the_others_from_being_resumed(stores, tmp_path, flags):
    folder = shutil.copytree(stores.folder, tmp_path / "run")
    for store in ("failures", "none"):
        (folder / stores.one(case=store, patch=FAULT)["reference"]).write_bytes(b"cut short")
    (folder / stores.one(case="all", patch=FAULT)["activations"]).unlink()
    run = LiveRun(stores.case_file, folder, "--resume", *flags).finish()
    assert (run.report["stopped"], verdicts(run)) == (None, verdicts(stores)), run.output
