"""Dividing the comparisons among ranks, and their fast paths, change no metric and no verdict."""

import os
import re
import shutil
import signal

import h5py
import numpy as np
import pytest
from conftest import example_case, write_case
from live_run import LiveRun, events
from python_cases import MODELS, run_together

FAULT = "fault.mask_not_interleaved"
LAYOUTS = [{"ulysses": 4}, {"dp": 2, "ulysses": 2}, {"tp": 2, "ulysses": 2}]


def large_case(rows, blocks=2, **replaced):
    """A case whose taps far exceed what a rank buffers. The padded text has 7 positions."""
    case = example_case(dims={"image": rows * 32, "text": {"size": 7, "lengths": [2, 5]}}, **replaced)
    case["inputs"]["img_shapes"] = {"per_sample": [[[1, rows, 32]]]}
    case["model"]["config"] |= {
        "num_layers": blocks,
        "attention_head_dim": 64,
        "axes_dims_rope": [32, 16, 16],
    }
    return case


@pytest.fixture(scope="module")
def judged(run_case):
    matrix = {"batch": 2, "patch": ["none", FAULT], "layout": LAYOUTS}
    return run_case(large_case(32, matrix=matrix, store="all"))


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize(("patch", "status"), [("none", "pass"), (FAULT, "diverged")])
def test_metrics_match_the_stored_tensors_whichever_rank_compares(judged, layout, patch, status):
    each = judged.one(layout=layout, patch=patch)
    assert each["status"] == status
    assert patch == "none" or each["first_divergence"]["tap"] == "transformer_blocks.0.attn.to_out.0"
    with (
        h5py.File(judged.folder / each["reference"]) as ours,
        h5py.File(judged.folder / each["activations"]) as theirs,
    ):
        order = list(ours.attrs["tap_order"])
        rows = theirs["figures"][()]
        assert list(theirs.attrs["tap_order"]) == order
        assert sorted((row["tap"], row["sample"]) for row in rows) == sorted(
            (t, s) for t in order for s in (0, 1)
        )
        checked = 0
        for row in rows:
            path = f"samples/{row['sample']}/taps/{row['tap'].decode()}"
            reference, variant = ours[path][()], theirs[path][()]
            if 7 in reference.shape or np.iscomplexobj(reference):
                continue
            difference = abs(variant.astype(float) - reference)
            assert row["elements"] == reference.size, path
            assert (row["max_difference"], row["mean_difference"], row["variant_max"]) == pytest.approx(
                (difference.max(), difference.mean(), variant.max()), rel=1e-5, abs=0
            ), path
            checked += reference.nbytes
        assert checked > 100e6


def test_among_large_replicated_taps_the_one_rank_that_drifts_is_named(run_case):
    matrix = {"batch": 2, "patch": ["none", "fault.replica_drift"], "layout": {"tp": 4}}
    run = run_case(large_case(32, matrix=matrix, store="none"))
    assert run.one(patch="none")["status"] == "pass", run.output
    assert run.one(patch="fault.replica_drift")["first_divergence"]["ranks"] == [3]


def test_a_stalled_rank_fails_only_its_own_run_and_another_rank_takes_the_rest(tmp_path):
    case = large_case(32, matrix={"seed": list(range(8)), "batch": 2}, taps="blocks")
    with LiveRun(write_case(tmp_path, case), tmp_path / "run", "--ranks", 2) as live:
        victim = live.stop_in("batch=2", rank=1)
        # A seed has a reference, an oracle, a jitter run and a variant.
        live.wait_for(lambda: len(events(live.folder, "ended")) == 4 * 8 - 1)
        os.kill(live.pid_of(1), signal.SIGKILL)
        run = live.finish()
    assert {name: status for name, status in run.statuses.items() if status != "pass"} == {victim: "crashed"}
    assert run.one(id=victim)["reason"].startswith("rank 1 on ")
    assert len(events(run.folder, "started")) == 4 * 8


def test_a_run_that_fails_midway_leaves_no_taps_for_the_next_run(run_case, tmp_path_factory):
    failing = {
        "model": {
            "python": f"{MODELS}/leftovers.py:Expert",
            "parallelize": f"{MODELS}/leftovers.py:note_rank",
        },
        "inputs": {"x": {"shape": ["batch", 4, 8]}},
        "reference": {"layout": {"tp": 2}},
    }
    layouts = [{"tp": 2, "options": {"offset": offset}} for offset in (0, 1)]
    later = {
        "model": {
            "python": "torch.nn:Linear",
            "config": {"in_features": 8, "out_features": 8},
            "parallelize": f"{MODELS}/leftovers.py:split_tokens",
            "placements": {"output": {"shard": 1}},
        },
        "inputs": {"input": {"shape": ["batch", 8, 8]}},
        "samples": 1,
        "matrix": {"layout": layouts},
    }
    run = run_together(run_case, tmp_path_factory, {"a": failing, "b": later})
    assert "NaN or infinite" in run.one(case="a")["reason"]
    assert [run.one(case="b", layout=layout)["status"] for layout in layouts] == ["pass", "diverged"]
    assert run.report["environment"]["launches"] == 1


def test_a_deep_models_taps_do_not_accumulate_in_memory(run_case):
    def run_with(taps, **env):
        matrix = {"batch": 2, "layout": [{}, {"ulysses": 2}]}
        case = large_case(16, 16, matrix=matrix, taps=taps, check={"rule": "allclose", "atol": 1e-3})
        run = run_case(case, env=env)
        assert run.code == 0, run.output
        logs = "".join(log.read_text() for log in run.folder.glob("logs/rank-*.log"))
        megabytes = max(map(int, re.findall(r"at most (\d+) MB of memory", logs)))
        stored = (run.folder / run.combinations[0]["activations"]).stat().st_size / 1e6
        shutil.rmtree(run.folder)
        return megabytes, stored

    # This makes glibc mmap each tensor, so fragmentation does not inflate the untapped run's peak.
    bare, _ = run_with(["output"], MALLOC_MMAP_THRESHOLD_="65536")
    tapped, stored = run_with("all")
    assert stored > 400
    assert tapped - bare < stored / 4
    # Results that are not tapped, like those of the warm-up request, must not grow the heap either.
    assert run_with(["output"])[0] - bare < stored / 8


@pytest.fixture(scope="module")
def small(run_case):
    return run_case(example_case(matrix={"batch": 2, "layout": {"tp": 2}}, store="all"))


def directory_of(file):
    """Reads a file's directory as docs/results.md describes it."""
    words, entries = iter(file["directory"][()].tolist()), {}
    for sample in words:
        place, offset, xxh3, dtype, axes = (next(words) for _ in range(5))
        name = file.attrs["tap_order"][place].decode()
        entries[f"samples/{sample}/taps/{name}"] = (
            offset,
            xxh3 % 2**64,
            dtype,
            [next(words) for _ in range(axes)],
        )
    return entries


def test_the_directory_matches_hdf5(small):
    numbers = {"float32": 8, "float64": 9, "complex64": 10, "complex128": 11}
    for role in ("reference", "oracle"):
        with h5py.File(small.folder / small.one()[role]) as file:
            taps = [tap for sample in file["samples"].values() for tap in sample["taps"].values()]
            assert directory_of(file) == {
                tap.name[1:]: (
                    tap.id.get_offset(),
                    tap.attrs["xxh3"],
                    numbers[tap.dtype.name],
                    list(tap.shape),
                )
                for tap in taps
            }


def judge_again(run, folder, change_reference):
    shutil.copytree(run.folder, folder)
    (folder / run.one()["activations"]).unlink()
    change_reference(folder / run.one()["reference"])
    again = LiveRun(run.case_file, folder, "--resume").finish()
    assert [each["run"] for each in events(folder, "started", 2)] == [run.one()["id"]]
    return again.one()


def test_a_reference_with_moved_datasets_gives_the_same_verdicts(small, tmp_path):
    def repack(path):
        with h5py.File(path.rename(tmp_path / "old.h5")) as old, h5py.File(path, "w", libver="v108") as new:
            new["filler"] = np.zeros(1000)
            new.attrs.update(old.attrs)
            for name in old:
                old.copy(name, new)
            assert all(new[name].id.get_offset() != entry[0] for name, entry in directory_of(new).items())

    again = judge_again(small, tmp_path / "run", repack)
    assert (again["status"], again["noise_ratio"]) == ("pass", small.one()["noise_ratio"]), again["reason"]


def test_a_flipped_bit_in_a_reference_gives_no_verdict(small, tmp_path):
    def flip(path):
        with h5py.File(path) as file:
            offset = file["samples/1/taps/output"].id.get_offset()
        damaged = bytearray(path.read_bytes())
        damaged[offset] ^= 1
        path.write_bytes(damaged)

    again = judge_again(small, tmp_path / "run", flip)
    assert again["status"] == "error"
    assert re.search(r"/samples/1/taps/output in .*damaged", again["reason"])
