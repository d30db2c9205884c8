"""`lockstep gate` on built-in families and Python models. Nothing here depends on how long a call takes."""

import re
import shutil

import h5py
import numpy as np
import pytest
from benchmark_cases import FEW_ROUNDS, TOKENS, WIDTH, by_name, measure, measured, measured_case
from conftest import ROOT, example_case, write_case
from python_models.measured import SCRATCH_BYTES

QWEN = ROOT / "cases/qwen-image.yaml"
PAIRS = ["candidate_vs_baseline", "baseline_vs_capture", "candidate_vs_capture"]
ONCE = ["--warmup", 0, "--rounds", 1]


def gate(lockstep, case, patch, *flags, **options):
    return measure(lockstep, "gate", case, "--patch", patch, *flags, **options)


def equalities(module):
    return [module["parity"][pair]["equal"] for pair in PAIRS]


def test_a_correct_patch_passes_in_the_first_middle_and_last_block(lockstep):
    flags = ["--set", "model.config.num_layers=5", "--only", "*bfloat16,batch=2", *FEW_ROUNDS]
    code, result = gate(lockstep, ROOT / "cases/minimax-h3.yaml", "math_attention", *flags)
    assert (code, result["status"], result["reasons"]) == (0, "pass", [])
    assert result["id"] == "minimax-h3/seed=0,dtype=bfloat16,batch=2,patch=math_attention"
    assert list(by_name(result)) == [f"transformer_blocks.{i}" for i in (0, 2, 4)]
    for module in result["modules"]:
        assert (module["changed"], equalities(module)) == (True, [False, True, False])
        sides, twin = module["parity"]["candidate_vs_baseline"], module["parity"]["float32_twin"]
        assert 0 < sides["differing_elements"] <= sides["elements"] == 2 * 18 * 24
        assert 0 < sides["mean_abs_difference"] < sides["max_abs_difference"]
        assert (twin["verdict"], twin["max_abs_difference"] < 1e-4) == ("pass", True)

        baseline, candidate = module["baseline"], module["candidate"]
        for side in (baseline, candidate):
            assert len(side["rounds_ms"]) == 6
            expected = np.percentile(side["rounds_ms"], [0, 50, 90])
            assert [side["min_ms"], side["p50_ms"], side["p90_ms"]] == pytest.approx(expected)
            assert (side["peak_reserved_bytes"], side["kernel_launches"]) == (None, None)
            assert set(side["unavailable"]) == {"peak_reserved_bytes", "kernel_launches"}
        assert candidate["operator_calls"] > baseline["operator_calls"]
        assert module["p50_improvement_percent"] == pytest.approx(
            100 * (1 - candidate["p50_ms"] / baseline["p50_ms"])
        )
        low, high = module["p50_improvement_interval_percent"]
        assert (module["speed"] == "no measurable difference") == (low <= 0 <= high)


@pytest.mark.parametrize("family", ["qwen-image", "flux2", "mochi", "mochi-block", "minimax-h3"])
def test_every_module_of_a_family_reproduces_its_capture(lockstep, family):
    flags = ["--modules", "*", "--only", "*float32,batch=2", *ONCE]
    code, result = gate(lockstep, ROOT / f"cases/{family}.yaml", "math_attention", *flags)
    assert (code, result["reasons"]) == (0, [])
    assert len(result["modules"]) > 20
    for name, module in by_name(result).items():
        assert module["parity"]["baseline_vs_capture"]["equal"], name
        # Only modules that contain an attention may differ, which shows that each ran on the baseline's
        # inputs.
        attends = re.search(r"(^output|blocks\.\d+|attn1?|pooler)$", name) is not None
        assert module["changed"] == attends, name


def test_a_wrong_patch_fails_where_it_is_wrong(lockstep):
    modules = ["--modules", "*.0.attn", "*.0.img_mlp"]
    result = lockstep(
        "gate", QWEN, "--patch", "fault.softmax_scale", "--device", "cpu", *modules, *FEW_ROUNDS
    )
    assert result.code == 1, result.output
    assert (
        "Taking qwen-image/seed=0,dtype=float32,batch=1,patch=fault.softmax_scale, the first of 8"
        in result.stderr
    )
    assert "transformer_blocks.0.attn: fail\n" in result.stdout
    assert "transformer_blocks.0.img_mlp: pass\n" in result.stdout
    assert re.search(
        r"candidate vs baseline +no +\d+ of 1152 .* diverged\n +baseline vs capture +yes", result.stdout
    )
    assert re.search(r"p50 improvement [-+][\d.]+% \([\d.]+x\), 95% interval", result.stdout)
    assert (
        "0.attn: the candidate diverges from the baseline (transformer_blocks.0.attn[0]: noise"
        in result.stdout
    )
    assert result.stdout.endswith("gate: fail\n")


def test_the_float32_twin_fails_what_half_precision_hides(lockstep):
    code, result = gate(lockstep, QWEN, "fault.softmax_scale", "--only", "*bfloat16*", *ONCE)
    parity = result["modules"][0]["parity"]
    assert (parity["candidate_vs_baseline"]["verdict"], parity["float32_twin"]["verdict"]) == (
        "pass",
        "diverged",
    )
    assert (code, parity["verdict"]) == (1, "diverged")


def test_the_patchs_own_check_and_the_limits_decide(lockstep):
    patch = "patches.exact={use: math_attention, check: {rule: bitwise}}"
    limits = ["--min-speedup", "1e9", "--max-memory", "1kB", "--modules", "*.1.attn", "*.1.img_mlp"]
    code, result = gate(lockstep, QWEN, "exact", "--set", patch, *limits, *FEW_ROUNDS)
    assert (code, result["rule"]) == (1, "bitwise")
    assert result["limits"] == {"min_speedup": 1e9, "max_memory_bytes": 1000, "max_memory_percent": None}
    attention, feed_forward = (
        [reason.split(" ")[1] for reason in each["reasons"]] for each in result["modules"]
    )
    assert (attention, feed_forward) == (["candidate", "speedup", "candidate's"], ["speedup", "candidate's"])


def test_a_patch_that_changes_none_of_the_modules_does_not_pass(lockstep):
    flags = ["--modules", "*.0.img_mlp.net.2", "--max-memory", "100%", "--profiler-range", "candidate"]
    code, result = gate(lockstep, QWEN, "fused_qkv", *flags)
    assert (code, result["status"]) == (3, "error")
    assert ["changed nothing in these modules" in reason for reason in result["reasons"]] == [True]
    (linear,) = result["modules"]
    # A linear allocates only its result.
    assert linear["baseline"]["peak_allocated_bytes"] == 16 * 64 * 4
    assert linear["baseline"]["operator_calls"] == 1
    assert result["profiler_range"] == {"side": "candidate", "bracketed": False}
    assert (linear["candidate"]["p50_ms"], linear["speed"]) == (None, None)
    assert linear["baseline"]["checksums"] == linear["candidate"]["checksums"]


@pytest.fixture(scope="module")
def capture(lockstep, tmp_path_factory):
    file = tmp_path_factory.mktemp("capture") / "qwen.h5"
    modules = ["--modules", "*.1.attn", "*.1.img_mlp", "*.1.attn.to_q"]
    code, result = gate(lockstep, QWEN, "fused_qkv", *modules, "--save-capture", file, *ONCE)
    # With one matmul for all three, `to_q` is not there to be replayed.
    assert code == 3
    assert result["reasons"] == [
        "transformer_blocks.1.attn.to_q: the candidate does not call it; choose a module around it"
    ]
    return file, result


def test_a_capture_holds_what_a_run_taps(capture, run_case):
    file, result = capture
    run = run_case(example_case(matrix={}), "--device", "cpu")
    with h5py.File(file) as captured, h5py.File(run.folder / run.one()["reference"]) as reference:
        taps, module = reference["samples/0/taps"], captured["modules/2"]
        assert module.attrs["name"].decode() == "transformer_blocks.1.img_mlp"
        np.testing.assert_array_equal(module["outputs/0"], taps["transformer_blocks.1.img_mlp"])
        assert module["inputs/0"].shape == (1, 16, 64)
        (checksum,) = result["modules"][2]["baseline"]["checksums"]
        assert int(checksum["xxh3"], 16) == module["outputs/0"].attrs["xxh3"]
        assert checksum["sum"] == pytest.approx(module["outputs/0"][...].sum(dtype=np.float64))


def test_a_capture_gives_the_inputs_and_the_outputs(lockstep, capture):
    # Another attention kernel gives block 1 other bits than those that were captured.
    flags = ["--set", "numerics.attention=math", "--capture", capture[0], "--modules", "*attn", "*mlp", *ONCE]
    code, result = gate(lockstep, QWEN, "fused_qkv", *flags)
    assert (code, result["capture"]) == (0, {"source": "file", "file": str(capture[0])})
    attention, feed_forward = result["modules"]
    assert (equalities(attention)[1:], equalities(feed_forward)) == ([False, False], [True, True, True])
    assert f"{attention['name']}: the baseline does not reproduce the capture bit for bit" in result["notes"]


def test_a_foreign_or_damaged_capture_is_rejected(lockstep, capture, tmp_path):
    damaged = shutil.copy(capture[0], tmp_path / "damaged.h5")
    with h5py.File(damaged, "r+") as file:
        file["modules/0/inputs/0"][0, 0, 0] += 1
    for file, flags, message in [
        (capture[0], ["--set", "model.config.num_layers=3"], "its config.num_layers is 2, and here 3"),
        (capture[0], ["--set", "dims.text.lengths=[3]"], "it was captured with other inputs"),
        (damaged, [], "it is damaged"),
    ]:
        result = lockstep("gate", QWEN, "--patch", "fused_qkv", "--capture", file, *flags)
        assert (result.code, result.stdout) == (2, "")
        assert f"{file}: error: cannot use this capture: " in result.stderr
        assert message in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--patch", "fused_qvk"], "error: unknown patch 'fused_qvk'; did you mean 'fused_qkv'?"),
        (["--patch", "none"], "--patch none is the baseline too"),
        (["--patch", "fault.mask_not_interleaved"], "needs a layout with ulysses"),
        (["--modules", "blocks.0"], "--modules 'blocks.0' matches no module that can be replayed alone"),
        (["--only", "*float16,batch=7"], "--only '*float16,batch=7' matches no combination"),
        (["--min-speedup", "fast"], "--min-speedup takes a factor"),
        (["--min-speedup", "100%"], "--min-speedup takes a factor"),
        (["--min-speedup", "1.1", "--rounds", 5], "--min-speedup needs at least 6 rounds"),
        (["--min-speedup", "1.1", "--profiler-range", "baseline"], "--profiler-range times nothing"),
        (["--max-memory", "1 parsec"], "--max-memory takes a size"),
        (["--capture", "absent.h5"], "there is no such file"),
        (["--save-capture", "README.md"], "--save-capture overwrites nothing"),
        (["--save-capture", "absent/capture.h5"], "its folder is missing"),
    ],
)
def test_bad_input_is_rejected(lockstep, flags, message):
    result = lockstep("gate", QWEN, *([] if "--patch" in flags else ["--patch", "fused_qkv"]), *flags)
    assert (result.code, result.stdout) == (2, "")
    assert message in result.stderr


def zoo_case(folder):
    patch = {"python": measured("mixed"), "env": {"MEASURED_OFFSET": "2"}}
    return measured_case(folder, "Zoo", patches={"mixed": patch}, matrix={"batch": 2})


@pytest.fixture(scope="module")
def zoo(lockstep, tmp_path_factory):
    folder = tmp_path_factory.mktemp("zoo")
    flags = ["--modules", "*", "--max-memory", "1MB", "--save-capture", folder / "zoo.h5", *FEW_ROUNDS]
    code, result = gate(lockstep, zoo_case(folder), "mixed", *flags)
    assert code == 1
    return by_name(result), folder / "zoo.h5"


@pytest.mark.parametrize(
    ("name", "status", "reason"),
    [
        ("in_place", "pass", None),
        ("particular", "pass", None),
        ("twice", "pass", None),
        ("untouched", "pass", None),
        ("wrong", "fail", "the candidate diverges from the baseline (wrong: noise ratio"),
        ("wrong.linear", "pass", None),
        ("wrong_later", "fail", "the candidate diverges from the baseline (in a later call"),
        ("soft", "fail", "the candidate diverges from the baseline"),
        ("hungry", "fail", "the candidate's peak memory of 4.2 MB is 3.2 MB over --max-memory"),
        ("flat", "error", "the baseline's result is constant or not finite"),
        ("bypassed", "error", "the candidate does not call it"),
        ("output", "fail", "the candidate diverges from the baseline"),
    ],
)
def test_each_module_of_a_python_model_is_judged_alone(zoo, name, status, reason):
    module = zoo[0][name]
    assert module["status"] == status, module["reasons"]
    assert reason is None or module["reasons"][0].startswith(reason)
    if name != "bypassed":
        assert (module["parity"]["baseline_vs_capture"]["equal"], module["baseline"]["repeatable"]) == (
            True,
            True,
        )


def test_a_python_modules_operators_and_memory_are_counted(zoo):
    modules, result_bytes = zoo[0], 2 * TOKENS * WIDTH * 4
    assert [modules[name]["changed"] for name in ("untouched", "in_place")] == [False, True]
    plain, hungry = modules["hungry"]["baseline"], modules["hungry"]["candidate"]
    assert (plain["operator_calls"], plain["peak_allocated_bytes"]) == (2, 2 * result_bytes)
    assert (hungry["operator_calls"], hungry["peak_allocated_bytes"]) == (5, 2 * result_bytes + SCRATCH_BYTES)


def test_a_python_baseline_that_differs_from_its_capture_fails(lockstep, zoo, tmp_path):
    flags = ["--capture", zoo[1], "--modules", "drifting", "twice", *ONCE]
    code, result = gate(lockstep, zoo_case(tmp_path), "mixed", *flags, env={"MEASURED_DRIFT": "1.5"})
    drifting, later = result["modules"]
    assert (code, equalities(drifting)) == (1, [True, False, False])
    assert drifting["reasons"][0].startswith("the baseline does not reproduce the capture")
    # This forward gives the module other inputs, so a pass shows that the file's inputs were used.
    assert (later["status"], equalities(later)[1]) == ("pass", True)


def test_compiled_modules_are_replayed_compiled(lockstep, tmp_path):
    case = measured_case(tmp_path, "Stack", patches={"compiled": {"python": measured("compiled")}})
    code, result = gate(lockstep, case, "compiled", "--modules", "blocks.*", *ONCE)
    changed = {name: module["changed"] for name, module in by_name(result).items()}
    assert [changed[f"blocks.{i}"] for i in range(5)] == [True, False, True, False, True]
    assert [changed[f"blocks.{i}.linear"] for i in range(5)] == [None, None, None, False, None]
    assert (code, len(result["reasons"])) == (3, 4)
    assert "blocks.0.linear: the candidate has no such module outside compiled code" in result["reasons"][0]


def test_a_patch_that_writes_to_an_input_does_not_pass_alone(lockstep, tmp_path):
    patch = {"python": measured("clobbering"), "precision": "bfloat16"}
    code, result = gate(lockstep, measured_case(tmp_path, "Stack", patches={"p": patch}), "p", *ONCE)
    assert (code, [each["status"] for each in result["modules"]]) == (3, ["error", "pass", "pass"])
    assert equalities(result["modules"][0]) == [True, True, True]
    assert "do not write to the same inputs; choose a module around it too" in result["reasons"][0]
    assert result["notes"] == ["not checked in float32, because a patch always rounds to its 'precision'"]


def test_a_model_that_raises_exits_3_and_leaves_nothing(lockstep, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    case = {"model": {"python": measured("Stack")}, "inputs": {"y": {"shape": ["batch", 2]}}}
    file = write_case(tmp_path, case | {"patches": {"compiled": {"python": measured("compiled")}}})
    result = lockstep("gate", file, "--patch", "compiled", "--device", "cpu", env={"TMPDIR": str(scratch)})
    assert (result.code, result.stdout) == (3, "")
    assert "lockstep: error: while listing the modules: TypeError: " in result.stderr
    assert list(scratch.glob(".lockstep-*")) == []
