"""Checks that also measure: the noise of correct runs, the cost of a check, and running out of memory."""

from collections.abc import Callable

from bench.gpu.python_checks import transformer_case
from bench.gpu.runner import Runner, passes
from bench.small_models import Case, Size, Tokens, model_case, qwen_image
from bench.verdict_cases import DTYPES
from bench.verdict_run import Entry


def _note_noise(runner: Runner, entries: list[Entry], label_of: Callable[[Entry], str]) -> None:
    largest: dict[str, dict[str, float]] = {}
    for entry in entries:
        if entry["noise_ratio"] is not None:
            row = largest.setdefault(label_of(entry), {})
            row[entry["dtype"]] = max(row.get(entry["dtype"], 0), entry["noise_ratio"])
    for label, row in largest.items():
        ratios = ", ".join(f"{dtype} {ratio:.2f}" for dtype, ratio in row.items())
        runner.note(f"largest noise ratio, {label}: {ratios}")


def _attention_noise(runner: Runner, degrees: dict[str, int], backward: bool) -> None:
    """Each kernel is compared with a reference in which PyTorch chooses."""
    kernels = ["flash", "cudnn", "efficient"] if runner.on_gpu else ["flash"]
    layouts = [degrees | {"options": {"attention": kernel}} for kernel in kernels]
    size = (1024, 2, 1024) if runner.on_gpu else (256, 1, 64)
    case = transformer_case(*size, dtype=DTYPES, layout=layouts)
    if runner.on_gpu:
        case["matrix"]["exclude"] = [{"dtype": "float32", "layout": layouts[:2]}]
    case |= {"backward": backward, "numerics": {"deterministic": False}}
    _note_noise(
        runner,
        runner.sweep({"attention": case})["combinations"],
        lambda entry: f"{entry['layout']['options']['attention']} attention",
    )


def forward_noise(runner: Runner) -> None:
    _attention_noise(runner, {"tp": 2}, backward=False)


def backward_noise(runner: Runner) -> None:
    _attention_noise(runner, {}, backward=True)


def built_in_noise(runner: Runner) -> None:
    size, tokens = (
        (Size(2, 8, 128), Tokens(32, 32, 64, (20, 64)))
        if runner.on_gpu
        else (Size(), Tokens(4, 4, 8, (3, 8)))
    )
    case = qwen_image(size, tokens)
    case["matrix"] = {"dtype": DTYPES, "batch": 2, "layout": [{}, {"tp": 2}, {"ulysses": 2}, {"ring": 2}]}
    cases = {"deterministic": case, "nondeterministic": case | {"numerics": {"deterministic": False}}}
    _note_noise(runner, runner.sweep(cases)["combinations"], lambda entry: entry["case"])


def cost(runner: Runner) -> None:
    """One block of width 3,072, with every module compared."""
    side, dtype = (48, "bfloat16") if runner.on_gpu else (4, "float32")
    built_in = qwen_image(Size(1, 24, 128, 3584), Tokens(side, side, 32, (20, 32)))
    cases: dict[str, Case] = {
        "python": transformer_case(3072, 1, side * side, dtype=dtype),
        "built-in": built_in | {"matrix": {"dtype": dtype, "batch": 2}},
    }
    for name, case in cases.items():
        profile = runner.lockstep("profile", runner.write(name, case), "--rounds", 3, "--peak-tflops", 1)
        bare = profile["sides"][0]["summary"]["total_ms"] / 1000
        report = runner.sweep({name: case})
        checked = report["combinations"][0]["seconds"]
        runner.note(
            f"{name}, {dtype}, 2 x {side * side} tokens: a forward takes {bare:.3g} s, "
            f"its check {checked:.3g} s ({checked / bare:.3g} times), "
            f"and the whole command {report['seconds']:.3g} s"
        )


def out_of_memory(runner: Runner) -> None:
    """It must be an error with advice, and the next combination must pass."""
    order = {"preset": ["huge", "default"], "batch": 2}
    # 275 GB after the first linear, from an input of 0.5 GB.
    huge = qwen_image(Size(1, 128), Tokens(4096, 8192, 8, (3, 8)))
    huge["model"]["config"] |= {"in_channels": 4, "out_channels": 1}
    huge["inputs"]["hidden_states"] = {"shape": ["batch", "image", 4], "fill": 1}
    built_in = model_case("qwen_image") | {
        "presets": {
            "huge": {"config": huge["model"]["config"], "dims": huge["dims"], "inputs": huge["inputs"]}
        },
        "matrix": order,
        "taps": ["txt_in"],
        "check": {"rule": "allclose"},
    }
    python = transformer_case(128, 1, 8, **order) | {"presets": {"huge": {"config": {"wasted_bytes": 2**40}}}}
    if not runner.on_gpu:
        # The kernel may grant any amount, and kill the process that uses it.
        runner.prefix = ("prlimit", f"--as={64 << 30}")
    advice = f"out of {'GPU' if runner.on_gpu else 'host'} memory; try"
    runner.sweep(
        {"built-in": built_in, "python": python},
        is_right=lambda entry: advice in entry["reason"] if entry["preset"] == "huge" else passes(entry),
    )
