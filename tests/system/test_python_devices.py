"""What the Python worker does for GPUs and for code written for torchrun, as far as a CPU can show it."""

import importlib
import subprocess
import sys

import pytest
import torch
from conftest import ROOT, TIMEOUT_SECONDS
from python_cases import MODELS, share_compared
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._python_dispatch import TorchDispatchMode


@pytest.fixture
def worker(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "python")
    return lambda name: importlib.import_module(f"lockstep.worker.{name}")


def run_python(*arguments):
    command = [sys.executable, *arguments]
    subprocess.run(command, cwd=ROOT / "python", timeout=TIMEOUT_SECONDS, check=True)


def test_every_operator_of_a_process_group_can_be_staged_through_the_host():
    run_python(MODELS / "staged_ranks.py")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_tensors_are_staged_through_the_host():
    run_python(MODELS / "staged_ranks.py", "cuda:0")


def test_a_module_that_reads_its_rank_at_import_sees_that_of_each_run(run_case):
    case = {
        "model": {"python": f"{MODELS}/rank_reader.py:Net", "config": {"in_features": 4, "out_features": 4}},
        "inputs": {"x": {"shape": ["batch", 4]}},
        "matrix": {"batch": 2, "layout": [{"dp": 2}, {}]},
    }
    run = run_case(case, env={"WORLD_SIZE": "7"})
    assert [share_compared(each) for each in run.combinations] == [1, 1]


def test_the_local_rank_counts_on_its_host_unless_it_names_a_gpu(worker):
    group = {"rank": 3, "hosts": ["a", "b", "a", "b", "b"], "address": "a", "port": 5}
    variables = worker("rank_variables").rank_variables
    assert variables(group, None) == {
        "RANK": "3",
        "WORLD_SIZE": "5",
        "LOCAL_RANK": "1",
        "LOCAL_WORLD_SIZE": "3",
        "GROUP_RANK": "1",
        "GROUP_WORLD_SIZE": "2",
        "MASTER_ADDR": "a",
        "MASTER_PORT": "5",
    }
    assert [variables(group, gpu)["LOCAL_RANK"] for gpu in (0, 6)] == ["0", "6"]


def test_an_inputs_function_gives_a_gpu_the_values_that_the_reference_on_the_cpu_got(worker):
    def make(_samples, _seed, _dtype, device):
        return {"x": [torch.ones(2, device=device)], "kept_on_cpu": torch.tensor(device.type == "cpu")}

    precision = worker("weights").Precision(torch.float32, None)
    for is_reference_on_cpu in (True, False):
        function = worker("inputs").InputFunction(
            make, 0, precision, torch.device("meta"), is_reference_on_cpu
        )
        inputs = function.make([0])
        assert inputs["x"][0].is_meta
        assert inputs["kept_on_cpu"].item() == is_reference_on_cpu


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, _types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.elements = max(self.elements, result.numel())
        return result


QUERIES, KEYS = 50, 40
ATTENTION = {
    "plain": dict,
    "causal": lambda: {"is_causal": True, "scale": 0.3},
    "grouped": lambda: {"enable_gqa": True},
    "padding": lambda: {"attn_mask": torch.rand(2, 1, 1, KEYS) > 0.3},
    "by query": lambda: {"attn_mask": torch.rand(QUERIES, KEYS) > 0.3},
    "bias": lambda: {"attn_mask": torch.randn(4, QUERIES, KEYS, dtype=torch.float64, requires_grad=True)},
}


@pytest.mark.parametrize("kind", ATTENTION)
def test_chunked_attention_and_its_gradients_equal_torchs_without_holding_all_scores(worker, kind):
    torch.manual_seed(0)
    options = ATTENTION[kind]()
    heads = 2 if kind == "grouped" else 4
    shapes = [(2, 4, QUERIES, 3), (2, heads, KEYS, 3), (2, heads, KEYS, 3)]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    leaves = inputs + ([options["attn_mask"]] if kind == "bias" else [])

    def attend():
        saved = []
        with sdpa_kernel(SDPBackend.MATH), LargestTensor() as largest:
            with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
                result = scaled_dot_product_attention(*inputs, **options)
            gradients = torch.autograd.grad(result.square().sum(), leaves)
            with torch.no_grad():
                untracked = scaled_dot_product_attention(*inputs, **options)
        kept = sum({each.data_ptr(): each.numel() for each in saved}.values())
        return (result, untracked, *gradients), max(largest.elements, kept)

    expected, before = attend()
    module = worker("math_attention")
    module.chunk_math_attention(7 * 2 * 4 * KEYS * 8)
    try:
        actual, after = attend()
    finally:
        module._libraries.pop()._destroy()
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-13)
    assert after < 2 * 4 * QUERIES * KEYS <= before


NUMERICS = """
import sys, torch
from lockstep.worker.numerics import apply_numerics
backends, matmul = torch.backends, torch.backends.cuda.matmul
for on in (True, False, True):
    backends.fp32_precision = backends.cudnn.fp32_precision = "ieee" if on else "tf32"
    torch.set_float32_matmul_precision("medium")
    had_compiler = "torch._inductor.config" in sys.modules
    apply_numerics(dict(threads=1, tf32=on, deterministic=on, nan_fill=False, math_attention=False))
    assert had_compiler == ("torch._inductor.config" in sys.modules)
    for each in (matmul, backends.cudnn.conv, backends.cudnn.rnn):
        assert (each.fp32_precision == "tf32") == on
    assert matmul.allow_tf32 == backends.cudnn.allow_tf32 == on
    assert matmul.allow_bf16_reduced_precision_reduction == on
    assert matmul.allow_fp16_reduced_precision_reduction == on
    assert backends.mkldnn.matmul.fp32_precision == "ieee"
    import torch._inductor.config
    assert torch._inductor.config.deterministic == torch.are_deterministic_algorithms_enabled() == on
"""


def test_numerics_override_what_an_import_set_and_reach_the_compiler():
    run_python("-c", NUMERICS)


NOT_DETERMINISTIC = "put_ does not have a deterministic implementation, but you set 'torch.use_deter"


@pytest.mark.parametrize(
    ("message", "cause", "advice"),
    [
        ("CUDA out of memory. Tried to allocate 2.00 GiB", "gpu_memory", ""),
        ("NCCL error: unhandled cuda error\nCuda failure 2 'out of memory'", "gpu_memory", ""),
        ("Triton Error [CUDA]: out of memory", "gpu_memory", ""),
        ("cuDNN error: CUDNN_STATUS_ALLOC_FAILED", "gpu_memory", ""),
        ("Expected all tensors to be on the same device, but found at least two", "other", ""),
        (NOT_DETERMINISTIC, "other", "implementation; try `numerics: {deterministic: false}`"),
    ],
)
def test_an_error_of_a_gpu_is_not_taken_for_rejected_inputs(worker, message, cause, advice):
    def forward():
        raise RuntimeError(message)

    failure = worker("failure")
    with pytest.raises(RuntimeError) as raised:
        failure.call_forward(forward)
    reply = failure.report(raised.value)
    assert reply["cause"] == cause
    assert advice in reply["reason"]
