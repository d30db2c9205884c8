"""`lockstep profile`: its FLOPs against closed forms and PyTorch's counter, and its trace."""

import re

import pytest
import torch
from benchmark_cases import TOKENS, WIDTH, assert_is_chrome_trace, measure, measured, measured_case
from conftest import ROOT, example_case
from diffusers import QwenImageTransformer2DModel
from python_models.measured import Counted
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

QWEN = ROOT / "cases/qwen-image.yaml"
ONCE = ["--warmup", 0, "--rounds", 1]
CPU_ATTENTION = "aten::_scaled_dot_product_flash_attention_for_cpu"


def profile(lockstep, case, *flags):
    code, result = measure(lockstep, "profile", case, *ONCE, *flags)
    assert code == 0
    return result


def count_flops(model, **inputs):
    """Returns FLOPs by module and by operator.

    It uses math attention, as the counter misses the fused one.
    """
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(**inputs)
    counts = counter.get_flop_counts()
    by_module = {name.partition(".")[2]: sum(each.values()) for name, each in counts.items() if "." in name}
    return by_module, {str(name).replace(".", "::"): flops for name, flops in counts["Global"].items()}


@pytest.fixture(scope="module")
def qwen(lockstep, tmp_path_factory):
    trace = tmp_path_factory.mktemp("trace") / "trace.json"
    flags = ["--patch", "math_attention", "--only", "*batch=2", "--peak-tflops", 2, "--trace", trace]
    return profile(lockstep, QWEN, *flags), trace


def test_a_built_in_block_has_the_flops_of_its_closed_form(qwen):
    batch, tokens, width = 2, 16 + 8, 64
    attention = 4 * batch * tokens**2 * width
    projections, feed_forward = (2 * batch * tokens * width**2 * matrices for matrices in (4, 8))
    modulations = 2 * (2 * batch * width * 6 * width)
    fused, plain = qwen[0]["sides"]
    for side in (fused, plain):
        modules = side["flops_by_module"]
        assert modules["transformer_blocks.1.attn"] == attention + projections
        assert modules["transformer_blocks.1"] == attention + projections + feed_forward + modulations
        assert modules["transformer_blocks"] == 2 * modules["transformer_blocks.1"]
    assert (
        fused["flops_by_operator"][CPU_ATTENTION] == plain["flops_by_operator"]["aten::bmm"] == 2 * attention
    )
    (row,) = [each for each in fused["operators"] if each["kind"] == "attention"]
    assert (row["shapes"], row["dtype"], row["calls"]) == ([[batch, 4, tokens, 16]] * 3, "float32", 2)


def test_a_built_in_family_has_the_flops_that_pytorch_counts_in_diffusers(qwen):
    by_module, by_operator = count_flops(
        QwenImageTransformer2DModel(**example_case()["model"]["config"]),
        hidden_states=torch.randn(2, 16, 16),
        encoder_hidden_states=torch.randn(2, 8, 16),
        encoder_hidden_states_mask=torch.ones(2, 8, dtype=torch.bool),
        timestep=torch.rand(2),
        img_shapes=[[(1, 4, 4)]] * 2,
    )
    assert qwen[0]["total_flops"] == sum(by_operator.values())
    assert len(by_module) > 40
    for side in qwen[0]["sides"]:
        assert side["summary"]["total_flops"] == sum(by_operator.values())
        assert {name: side["flops_by_module"].get(name) for name in by_module} == by_module


def test_the_summary_follows_from_the_tables(qwen):
    for side in qwen[0]["sides"]:
        summary, operators = side["summary"], side["operators"]
        assert summary["total_flops"] == sum(each["flops"] for each in operators)
        assert summary["matmul_ms"] == pytest.approx(
            sum(each["ms"] for each in operators if each["kind"] == "matmul")
        )
        assert summary["tflops"] == pytest.approx(summary["total_flops"] / summary["total_ms"] / 1e9)
        assert (summary["peak_source"], summary["peak_tflops"]) == ("given", 2)
        assert summary["share_of_peak_percent"] == pytest.approx(100 * summary["tflops"] / 2)
        assert (summary["kernel_launches"], list(summary["unavailable"])) == (None, ["kernel_launches"])
        assert (len(side["other_operators"]), side["collectives"]) == (20, [])
        assert not {each["name"] for each in side["other_operators"]} & set(side["flops_by_operator"])


def test_the_trace_has_both_sides(qwen):
    processes = assert_is_chrome_trace(qwen[1])
    assert list(processes) == ["baseline (none)", "candidate (math_attention)"]
    for events in processes.values():
        assert sum(each["args"].get("flops", 0) for each in events) == qwen[0]["total_flops"]
        assert [each["cat"] for each in events if each["name"] == "transformer_blocks.0.attn"] == ["module"]


def test_a_parallel_layout_has_its_collectives_timed(lockstep, qwen, tmp_path):
    result = profile(lockstep, QWEN, "--only", "*batch=2,ulysses=2", "--trace", tmp_path / "trace.json")
    (side,) = result["sides"]
    # Queries, keys, values and the result, in two blocks on two ranks.
    calls = {each["name"]: each["calls"] for each in side["collectives"]}
    assert calls == {"all_to_all over ulysses": 4 * 2 * 2, "all_gather over sequence": 2}
    assert side["summary"]["collective_ms"] == pytest.approx(sum(each["ms"] for each in side["collectives"]))
    attention = "transformer_blocks.0.attn"
    assert side["flops_by_module"][attention] == qwen[0]["sides"][0]["flops_by_module"][attention]
    assert side["summary"]["peak_source"] == "measured"
    assert re.fullmatch(
        r"measured with a \d+×\d+ float32 matmul, times 2 ranks", side["summary"]["peak_detail"]
    )
    assert list(assert_is_chrome_trace(tmp_path / "trace.json")) == [
        f"baseline (none), rank {i}" for i in (0, 1)
    ]


def test_the_tables_set_both_sides_next_to_each_other(lockstep):
    flags = ["--patch", "fused_qkv", "--device", "cpu", "--peak-tflops", 1, *ONCE]
    result = lockstep("profile", ROOT / "cases/mochi.yaml", *flags)
    assert result.code == 0, result.output
    assert re.search(
        r"baseline +candidate\noperator +shapes +dtype( +calls +FLOPs +time){2}\n", result.stdout
    )
    assert re.search(
        r"\nconvolution +[\d×]+, [\d×]+ +float32( +1 +[\d.]+ k +[\d.]+ [µm]?s){2}\n", result.stdout
    )
    assert re.search(r"\ntotal FLOPs +([\d.]+ MFLOP) +\1\n", result.stdout)
    assert "The peak is given by --peak-tflops." in result.stdout


def test_a_python_model_has_the_flops_that_pytorch_counts(lockstep, tmp_path):
    patches = {"plain": {"python": measured("plain_attention")}}
    case = measured_case(tmp_path, "Counted", patches=patches, matrix={"batch": 3})
    fused, plain = profile(lockstep, case, "--patch", "plain", "--peak-tflops", 1)["sides"]
    by_module, by_operator = count_flops(Counted(), x=torch.randn(3, TOKENS, WIDTH))
    assert set(by_operator) == {f"aten::{name}" for name in ("convolution", "addmm", "mm", "bmm", "baddbmm")}
    assert plain["flops_by_operator"] == by_operator
    assert fused["flops_by_module"] == plain["flops_by_module"] == by_module
    assert fused["flops_by_operator"][CPU_ATTENTION] == 4 * 3 * TOKENS * 5 * WIDTH
    assert by_module["line"] == 2 * 3 * (WIDTH // 2) * 6 * 16 * 3
    assert {each["dtype"] for each in fused["operators"] if each["name"] == "aten::mm"} == {"bfloat16"}


def test_a_python_layout_has_its_collectives_timed(lockstep, tmp_path):
    case = measured_case(tmp_path, "Stack", matrix={"layout": {"tp": 2}})
    flags = ["--set", f"model.parallelize={measured('summed')}", "--trace", tmp_path / "trace.json"]
    (side,) = profile(lockstep, case, "--peak-tflops", 1, *flags)["sides"]
    assert [(each["name"], each["calls"]) for each in side["collectives"]] == [("all_reduce", 5 * 2)]
    assert side["summary"]["total_flops"] == 2 * 5 * (2 * TOKENS * WIDTH**2)
    assert side["summary"]["peak_tflops"] == 2
    assert len(assert_is_chrome_trace(tmp_path / "trace.json")) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--peak-tflops", 0], "--peak-tflops must be above 0"),
        (["--trace", "absent/trace.json"], "its folder is missing"),
        (["--trace", "cases"], "it is not a file"),
        (["--rounds", 0], "--rounds must be at least 1"),
        (["--set", "matrix.layout={dp: 4}"], "dp=4 is above the batch of 1"),
    ],
)
def test_bad_input_is_rejected(lockstep, flags, message):
    result = lockstep("profile", QWEN, *flags)
    assert (result.code, result.stdout) == (2, "")
    assert message in result.stderr
