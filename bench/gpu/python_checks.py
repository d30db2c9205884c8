"""Checks of Python models."""

import json
from fnmatch import fnmatchcase

from bench.gpu.runner import SOURCE, OutOfTime, Runner, Skipped, passes
from bench.small_models import Case
from bench.training import trials
from bench.training.cases import engine_case, faulty_cases
from bench.verdict_run import Entry, first_tap

# By case: what its faulty combinations have in their id, and where they first diverge.
_KNOWN_BUGS = {
    "qwen-ulysses-mask": ("ulysses=2", "transformer_blocks.0.attn.to_out.0"),
    "flux2-ulysses-mask": ("ulysses=2", "transformer_blocks.0.attn.to_*"),
    "qwen-ring-mask": ("ring=2", "transformer_blocks.0.attn.to_*"),
    "cogview4-padding": ("padding=trim", "transformer_blocks.0.attn1*"),
    "flux-ring-gradients": ("ring=3", "grad:single_transformer_blocks.0.attn.norm_k"),
    "flux-tp-norm-gradients": ("tp=2", "grad:single_transformer_blocks.0.attn.norm_k.weight"),
}
# One for each kind of cause, and for each kind of communication.
_TRAINING_FAULTS = (
    *("final_norm_not_summed", "keys_from_own_queries", "mean_of_each_rank", "tied_stages_not_summed"),
    *("reduced_in_bfloat16", "routing_weights_not_summed", "last_parameter_not_gathered"),
)


def transformer_case(width: int, depth: int, tokens: int, **matrix: object) -> Case:
    file = SOURCE / "bench/gpu/models.py"
    return {
        "model": {
            "python": f"{file}:Transformer",
            "parallelize": f"{file}:parallelize",
            "config": {"width": width, "depth": depth},
        },
        "inputs": {"x": {"shape": ["batch", tokens, width]}},
        "matrix": {"batch": 2, **matrix},
    }


def large_model(runner: Runner) -> None:
    """Its weights are mapped and widened on use, and its taps are measured by shards."""
    runner.sweep(
        {"large": transformer_case(1024, 6, 320, layout={"tp": 2}, dtype="float32") | {"samples": 2}}
    )


def python_models(runner: Runner) -> None:
    examples = {name: SOURCE / f"examples/{name}/case.yaml" for name in ("own-model", "own-training")}
    dtensor = transformer_case(256, 1, 16, layout={"tp": 2}) | {"backward": True}
    report = runner.sweep({**examples, "dtensor": dtensor}, "--set", "matrix.dtype=float32")
    backends = {
        each["python"]["backend"] for each in report["combinations"] if each.get("python") and each["layout"]
    }
    runner.expect_backends(backends)


def own_script(runner: Runner) -> None:
    """The script asks for NCCL, which ranks that share the GPU cannot have."""
    runner.sweep({"own-script": SOURCE / "examples/own-script/case.yaml"}, "--only", "*,batch=1,sp=2")


def staged_collectives(runner: Runner) -> None:
    """Every operator of torch.distributed, on three ranks that share the device."""
    script = SOURCE / "tests/system/python_models/staged_ranks.py"
    code, _ = runner.execute(runner.installation.python, script, "cuda:0" if runner.on_gpu else "cpu")
    if code is None:
        raise OutOfTime
    if code != 0:
        runner.fail(f"{script.name} exited {code}: {runner.last_errors()}")


def _is_located(entry: Entry) -> bool:
    part_of_id, tap = _KNOWN_BUGS[entry["case"]]
    return fnmatchcase(first_tap(entry) or "", tap) if part_of_id in entry["id"] else passes(entry)


def _run_known_bugs(runner: Runner, names: list[str], *flags: object) -> None:
    runner.require("diffusers", "numpy")
    runner.sweep(
        {name: SOURCE / f"cases/known-bugs/{name}.yaml" for name in names}, *flags, is_right=_is_located
    )


def readme_example(runner: Runner) -> None:
    if runner.installation.old_diffusers is None:
        raise Skipped("it needs diffusers 0.38.0")
    path = json.dumps(str(runner.installation.old_diffusers))
    _run_known_bugs(
        runner, ["qwen-ulysses-mask"], "--set", f"model.env.PYTHONPATH={path}", "--only", "*batch=2*"
    )


def known_bugs(runner: Runner) -> None:
    _run_known_bugs(runner, ["flux2-ulysses-mask", "qwen-ring-mask", "cogview4-padding"])


def known_gradient_bugs(runner: Runner) -> None:
    _run_known_bugs(runner, ["flux-ring-gradients", "flux-tp-norm-gradients"])


def training(runner: Runner) -> None:
    faulty = faulty_cases([0])
    cases = {
        "dense": engine_case("dense", [{"tp": 2}, {"ring": 2}, {"pp": 2}]),
        "adam": engine_case("adam", [{"dp": 2}]),
        **{name: faulty[f"training-fault-{name}"] for name in _TRAINING_FAULTS},
    }
    runner.sweep(cases, "--set", "matrix.dtype=float32", is_right=trials.is_right)


def gpu_tests(file: str, runner: Runner) -> None:
    """Runs system tests of what only a GPU has, such as kernel counts and its allocator's figures."""
    runner.require("pytest", "yaml", "h5py", "jsonschema")
    flags = ["-v", "--tb=short", "-p", "no:cacheprovider", "--basetemp", runner.scratch / "pytest"]
    code, text = runner.execute(
        runner.installation.python, "-m", "pytest", *flags, SOURCE / "tests/system" / file
    )
    lines = text.splitlines()
    passed = sum(" PASSED" in line for line in lines)
    runner.note(f"{passed} tests passed")
    for line in lines:
        if " FAILED" in line or " ERROR" in line:
            runner.fail(line)
    if code is None:
        raise OutOfTime
    runner.expect("pytest's exit code, and whether any test ran", (code, passed > 0), (0, True))
