"""`lockstep gate` and `lockstep profile` on a real GPU. One is enough."""

import pytest
import torch
from benchmark_cases import (
    FEW_ROUNDS,
    TOKENS,
    WIDTH,
    assert_is_chrome_trace,
    by_name,
    measure,
    measured,
    measured_case,
)
from conftest import ROOT
from gpu import needs_gpu
from python_models.measured import SCRATCH_BYTES, Block, Counted
from torch.utils.flop_counter import FlopCounterMode

pytestmark = needs_gpu

QWEN = ROOT / "cases/qwen-image.yaml"


def on_gpu(lockstep, kind, case, *flags):
    return measure(lockstep, kind, case, *flags, device="cuda")


def kernels_of(call):
    """As PyTorch's own profiler counts them in this process."""
    call()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    on_device = [each.name for each in profile.events() if each.device_type == torch.autograd.DeviceType.CUDA]
    return sum(not name.startswith(("Memcpy", "Memset", "Activity Buffer")) for name in on_device)


def test_a_built_in_gate_counts_kernels_and_memory(lockstep):
    modules = ["--modules", "*blocks.0", "*.0.img_norm1", "--only", "*bfloat16,batch=2"]
    code, result = on_gpu(lockstep, "gate", QWEN, "--patch", "math_attention", *modules, *FEW_ROUNDS)
    assert (code, result["reasons"], result["notes"][1:]) == (0, [], [])
    block, norm = result["modules"]
    assert block["parity"]["baseline_vs_capture"]["equal"]
    assert block["parity"]["float32_twin"]["verdict"] == "pass"
    assert [side["unavailable"] for side in (block["baseline"], block["candidate"])] == [{}, {}]
    assert 20 < block["baseline"]["kernel_launches"] < block["candidate"]["kernel_launches"]
    assert norm["baseline"]["kernel_launches"] == 1
    # Its result, and a mean and a deviation that the allocator rounds up to 512 bytes.
    assert norm["baseline"]["peak_allocated_bytes"] == 2 * 16 * 64 * 2 + 2 * 512


def test_a_built_in_gate_fails_a_wrong_patch(lockstep):
    code, result = on_gpu(lockstep, "gate", QWEN, "--patch", "fault.softmax_scale", *FEW_ROUNDS)
    assert (code, result["modules"][0]["parity"]["verdict"]) == (1, "diverged")


def test_a_large_result_is_reserved_anew(lockstep):
    flags = ["--set", "dims.image=65536", "--set", "inputs.img_shapes.per_sample=[[[1, 256, 256]]]"]
    flags += ["--modules", "*.0.img_mlp.net.0.proj", "--patch", "fused_qkv"]
    side = on_gpu(lockstep, "gate", QWEN, *flags, *FEW_ROUNDS)[1]["modules"][0]["baseline"]
    result_bytes = 65536 * 256 * 4
    # cuBLASLt may take a workspace for the call.
    assert result_bytes <= side["peak_allocated_bytes"] < 2 * result_bytes
    assert result_bytes <= side["peak_reserved_bytes"] < 2 * result_bytes


def test_a_python_gate_counts_what_pytorch_does(lockstep, tmp_path):
    patch = {"python": measured("mixed"), "env": {"MEASURED_OFFSET": "2"}}
    case = measured_case(tmp_path, "Zoo", patches={"mixed": patch}, matrix={"batch": 2})
    flags = ["--modules", "in_place", "particular", "wrong", "hungry", *FEW_ROUNDS]
    code, result = on_gpu(lockstep, "gate", case, "--patch", "mixed", *flags)
    assert (code, [module["status"] for module in result["modules"]]) == (1, ["pass", "pass", "fail", "pass"])
    plain, hungry = (by_name(result)["hungry"][side] for side in ("baseline", "candidate"))
    block, x = Block().cuda().requires_grad_(False), torch.randn(2, TOKENS, WIDTH, device="cuda")
    assert plain["kernel_launches"] == kernels_of(lambda: block(x))
    assert hungry["kernel_launches"] == plain["kernel_launches"] + 2
    assert hungry["peak_allocated_bytes"] >= SCRATCH_BYTES + 2 * x.nbytes
    assert hungry["unavailable"] == {}


@pytest.mark.parametrize("subject", ["built-in", "python"])
def test_a_profiler_range_is_bracketed(lockstep, tmp_path, subject):
    flags = [QWEN, "--patch", "fused_qkv"]
    if subject == "python":
        patches = {"plain": {"python": measured("plain_attention")}}
        flags = [
            measured_case(tmp_path, "Counted", patches=patches),
            "--patch",
            "plain",
            "--modules",
            "attention",
        ]
    code, result = on_gpu(lockstep, "gate", *flags, "--profiler-range", "candidate")
    assert (code, result["profiler_range"]) == (0, {"side": "candidate", "bracketed": True})
    candidate = result["modules"][0]["candidate"]
    assert (candidate["repeatable"], candidate["kernel_launches"]) == (True, None)
    assert "Nsight" in candidate["unavailable"]["kernel_launches"]


@pytest.mark.parametrize("deterministic", ["true", "false"])
def test_a_built_in_profile_has_the_cpus_flops_and_its_kernels_times(lockstep, tmp_path, deterministic):
    flags = ["--only", "*bfloat16,batch=2", "--set", f"numerics.deterministic={deterministic}"]
    (on_cpu,) = measure(lockstep, "profile", QWEN, *flags, "--peak-tflops", 1)[1]["sides"]
    (side,) = on_gpu(lockstep, "profile", QWEN, *flags, "--trace", tmp_path / "trace.json")[1]["sides"]
    summary = side["summary"]
    assert (side["flops_by_module"], summary["unavailable"]) == (on_cpu["flops_by_module"], {})
    assert all(each["ms"] > 0 for each in side["operators"])
    (events,) = assert_is_chrome_trace(tmp_path / "trace.json").values()
    on_device = [each for each in events if each["cat"] in ("kernel", "transfer")]
    assert all("operator" in each["args"] for each in on_device)
    assert summary["kernel_launches"] == sum(each["cat"] == "kernel" for each in events)
    assert summary["operator_ms"] == pytest.approx(sum(each["dur"] for each in on_device) / 1e3, rel=1e-2)


def test_a_python_profile_has_the_flops_that_pytorch_counts(lockstep, tmp_path):
    case = measured_case(tmp_path, "Counted", matrix={"batch": 3}, numerics={"deterministic": False})
    result = on_gpu(lockstep, "profile", case, "--peak-tflops", 1)[1]
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        Counted().cuda()(torch.randn(3, TOKENS, WIDTH, device="cuda"))
    assert result["total_flops"] == counter.get_total_flops()
    assert all(each["ms"] > 0 for each in result["sides"][0]["operators"])


def test_collectives_are_timed_on_a_gpu(lockstep):
    result = on_gpu(lockstep, "profile", QWEN, "--only", "*batch=2,ulysses=2", "--peak-tflops", 1)[1]
    calls = {each["name"]: each["calls"] for each in result["sides"][0]["collectives"]}
    assert calls == {"all_to_all over ulysses": 16, "all_gather over sequence": 2}
