"""Checks of the built-in families."""

from bench.corpus import FAULTS, Layout
from bench.gpu.runner import SOURCE, Runner, passes
from bench.small_models import FAMILIES, model_case
from bench.verdict_cases import DTYPES, quick_sweeps
from bench.verdict_run import Entry, first_tap

_LAYOUTS: list[Layout] = [
    *({}, {"dp": 2}, {"tp": 2}, {"tp": 2, "tp_sequence": True}, {"sp": 2}, {"ulysses": 2}, {"ring": 3}),
    *({"ring": 2, "ulysses": 2}, {"tp": 2, "ring": 2}),
]
_QWEN = SOURCE / "cases/qwen-image.yaml"
_FEW_ROUNDS = ["--warmup", 1, "--rounds", 6]


def doctor(runner: Runner) -> None:
    diagnosis = runner.lockstep("doctor", "--ranks", 3)
    for check in diagnosis["checks"]:
        if not check["ok"]:
            runner.fail(f"{check['name']}: {check['problem']}")
    first = diagnosis["ranks"][0]
    runner.note(
        ", ".join(
            f"{key} {first[key]}" for key in ("torch", "mpi", "cuda", "nccl", "driver") if first.get(key)
        )
    )
    runner.note(first["gpu"]["name"] if first["gpu"] else "no GPU")
    if "why_no_libtorch" in first:
        runner.fail(first["why_no_libtorch"])
    runner.expect_backends({first["backend"]})


def families(runner: Runner) -> None:
    matrix = {"dtype": DTYPES, "batch": 2, "layout": _LAYOUTS}
    cases = {name: model_case(name, tokens="uneven") | {"matrix": matrix} for name in FAMILIES}
    runner.expect_backends({runner.sweep(cases)["environment"]["backend"]})


def against_the_cpu(runner: Runner) -> None:
    """A mistake in code for the GPU alone is in the reference too, unless that runs on the CPU."""
    settings = {
        "matrix": {"dtype": DTYPES, "batch": 2, "layout": [{}, {"ring": 2}]},
        "reference": {"device": "cpu"},
    }
    runner.sweep({name: model_case(name, tokens="uneven") | settings for name in FAMILIES})


def planted_faults(runner: Runner) -> None:
    sweeps = {each.name: each for each in quick_sweeps()}

    def is_right(entry: Entry) -> bool:
        fault = FAULTS.get(entry["patch"].removeprefix("fault."))
        if fault is None:
            return passes(entry)
        if entry["dtype"] not in fault.dtypes:
            return bool(entry["status"] == "skipped")
        return first_tap(entry) == fault.modules[sweeps[entry["case"]].family]

    runner.sweep({name: each.case for name, each in sweeps.items()}, is_right=is_right)


def fused_kernel(runner: Runner) -> None:
    matrix = {"dtype": DTYPES, "batch": 2, "patch": "fused_attention_entry", "layout": [{}, {"ulysses": 2}]}
    cases = {name: model_case(name) | {"matrix": matrix} for name in FAMILIES}
    # Heads of 128 channels, as in the real models.
    cases["wide"] = model_case("qwen_image", "wide") | {"matrix": matrix | {"layout": {}}}
    runner.sweep(cases)


def gate_and_profile(runner: Runner) -> None:
    cell = ["--only", "*bfloat16,batch=2*", *_FEW_ROUNDS]
    gate = runner.lockstep("gate", _QWEN, "--patch", "fused_attention_entry", *cell)
    runner.expect("the gate of the fused kernel", (gate["status"], gate["reasons"]), ("pass", []))
    if runner.on_gpu:
        before, after = (gate["modules"][0][side]["kernel_launches"] for side in ("baseline", "candidate"))
        runner.note(f"the fused kernel takes a block from {before} kernel launches to {after}")
        runner.expect("fewer launches", 0 < after < before, True)
    wrong = runner.lockstep("gate", _QWEN, "--patch", "fault.softmax_scale", *_FEW_ROUNDS)
    runner.expect("the gate of a planted fault", wrong["status"], "fail")

    profile = runner.lockstep("profile", _QWEN, "--only", "*batch=2,ulysses=2", "--peak-tflops", 1)
    (side,) = profile["sides"]
    runner.expect("every operator is timed", {each["ms"] > 0 for each in side["operators"]}, {True})
    # Queries, keys, values and the result in each of two blocks, with two streams each.
    calls = {each["name"]: each["calls"] for each in side["collectives"]}
    runner.expect("the all-to-alls", calls.get("all_to_all over ulysses"), 16)
