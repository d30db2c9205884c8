"""The correct training combinations, and the planted faults with the place where each must be found."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.small_models import Case
from bench.zoo import cases_of

FOLDER = Path(__file__).resolve().parent
Layout = dict[str, Any]


@dataclass(frozen=True)
class Fault:
    case: str
    layout: Layout
    # A glob for the first divergence.
    tap: str
    # Words that the reason must have.
    says: str = ""
    dtypes: tuple[str, ...] = ("float32", "bfloat16")


def _with(options: dict[str, Any], **axes: int) -> Layout:
    return axes | {"options": options}


_SEQUENCE = _with({"sequence": True}, tp=2)
_MICRO = {"micro_batches": 2}
_ZERO = _with({"zero": True}, dp=2)

# docs/faults.md names the reports that these are modelled on.
FAULTS = {
    "final_norm_not_summed": Fault("dense", _SEQUENCE, "grad:final_norm.*", "not summed over tp"),
    "keys_from_own_queries": Fault("dense", {"ring": 2}, "grad:blocks.1.attn.qkv*"),
    "head_norm_not_summed": Fault(
        "dense", {"tp": 2}, "grad:blocks.1.attn.q_norm.weight", "not summed over tp"
    ),
    "mean_of_each_rank": Fault("dense", {"dp": 2}, "grad:final_norm.*"),
    "mean_of_each_micro_batch": Fault("dense", _with(_MICRO), "grad:final_norm.*"),
    "divided_by_micro_batches": Fault(
        "dense", _with(_MICRO), "grad:final_norm.*", "too small by a factor of 2"
    ),
    "loss_times_ring": Fault("dense", {"ring": 2}, "grad:final_norm.*", "too large by the number of ranks"),
    "norms_averaged": Fault("dense", _SEQUENCE, "grad:final_norm.*", "too small by the number of ranks"),
    "shared_keys_not_summed": Fault("dense", {"tp": 4}, "grad:blocks.1.attn.qkv.*", "not summed over tp"),
    "head_input_not_summed": Fault("dense", {"tp": 2}, "grad:final_norm.*", "not summed over tp"),
    "tied_stages_not_summed": Fault("dense", {"pp": 2}, "grad:embed.weight", "not summed over pp"),
    "reduced_in_bfloat16": Fault("dense", {"dp": 2}, "grad:final_norm.*", "agrees in float64", ("float32",)),
    "router_not_summed": Fault("experts", _SEQUENCE, "grad:blocks.1.mlp.router.weight", "not summed over tp"),
    "routing_weights_not_summed": Fault(
        "experts", {"ep": 2}, "grad:blocks.1.mlp.router*", "not summed over ep"
    ),
    "checkpoint_of_frozen_input": Fault(
        "lora", _with({"checkpoint": "reentrant"}), "grad:blocks.1.attn.lora_b.weight", "missing"
    ),
    "clipped_by_own_norm": Fault("adam", {"tp": 2}, "grad:final_norm.*"),
    "step_before_reduction": Fault("adam", {"dp": 2}, "update:final_norm.*", "different between replicas"),
    "last_parameter_not_gathered": Fault("adam", _ZERO, "update:final_norm.bias", "zero on rank"),
    "no_decay_on_rank_1": Fault("adam", _ZERO, "update:final_norm.*"),
}

# By case of the engine: its model's config, its step, and its correct layouts.
_ENGINE: dict[str, tuple[dict[str, bool], str, list[Layout]]] = {
    "dense": (
        {},
        "gradients",
        [
            *({"tp": 2}, {"tp": 4}, _SEQUENCE, {"ring": 2}, {"dp": 2}, {"pp": 2}, _with(_MICRO)),
            *({"dp": 2, "tp": 2}, {"dp": 2, "pp": 2}, {"ring": 4}),
            *(_with({"checkpoint": "reentrant"}, tp=2), _with({"checkpoint": "plain"}, ring=2)),
            *(
                _with({"sequence": True}, ring=2, tp=2),
                _with(_MICRO, pp=2, tp=2),
                _with({"loss_scale": 1000}, dp=2, ring=2),
            ),
        ],
    ),
    "experts": ({"experts": True}, "gradients", [{"ep": 2}, _SEQUENCE, {"dp": 2, "ep": 2}, _with(_MICRO)]),
    "lora": (
        {"lora": True},
        "gradients",
        [{"tp": 2}, {"pp": 2}, _with({"checkpoint": "reentrant"}), {"dp": 2}],
    ),
    "adam": (
        {},
        "with_optimizer",
        [{"tp": 2}, {"dp": 2}, {"pp": 2}, _ZERO, _with(_MICRO | {"sequence": True}, tp=2)],
    ),
}


def engine_case(name: str, layouts: list[Layout], **matrix: Any) -> Case:
    config, step, _ = _ENGINE[name]
    tokens = {"shape": ["batch", "text"], "integers": [0, 48]}
    return {
        "model": {
            "python": "bench.training.model:Model",
            "parallelize": "bench.training.model:parallelize",
            "config": config,
            "env": {"PYTHONPATH": str(FOLDER.parents[1])},
        },
        "dims": {"text": {"size": 16, "lengths": [12, 8, 16, 12]}},
        "inputs": {"tokens": tokens, "labels": tokens, "mask": {"shape": ["batch", "text"], "mask": "text"}},
        "backward": {"step": f"bench.training.step:{step}"},
        "matrix": {"batch": 4, "layout": layouts, **matrix},
    }


def faulty_layout(name: str) -> Layout:
    layout = FAULTS[name].layout
    return layout | {"options": layout.get("options", {}) | {"fault": name}}


def faulty_cases(seeds: list[int]) -> dict[str, Case]:
    return {
        f"training-fault-{name}": engine_case(
            fault.case, [faulty_layout(name)], seed=seeds, dtype=list(fault.dtypes)
        )
        for name, fault in FAULTS.items()
    }


def library_case(name: str, **replaced: Any) -> Case:
    """A model of the zoo, with `backward: true`."""
    case = cases_of(name, _LIBRARY_MODELS, ["float32", "bfloat16"])[name] | {"backward": True}
    return case | {
        key: case.get(key, {}) | value if key == "model" else value for key, value in replaced.items()
    }


_LIBRARY_MODELS = ["llama", "qwen3", "gpt2", "mixtral", "flux", "wan"]


def correct_cases(seeds: list[int]) -> dict[str, Case]:
    both = {"seed": seeds, "dtype": ["float32", "bfloat16"]}
    cases = {name: engine_case(name, layouts, **both) for name, (_, _, layouts) in _ENGINE.items()}
    cases["trimmed"] = engine_case("dense", [{}, _SEQUENCE, {"dp": 2}], **both, batch=2, padding="trim") | {
        "samples": 4
    }
    cases["float16"] = engine_case(
        "dense", [{"tp": 2}, _with({"loss_scale": 1024}, dp=2)], seed=seeds, dtype="float16"
    )
    both["batch"] = [4]
    own = {"parallelize": f"{FOLDER}/libraries.py:parallelize"}
    data_parallel = [{"dp": 2}, {"fsdp": 2}, {"dp": 2, "fsdp": 2}]
    schedules = [_with({"schedule": name}, pp=2) for name in ("GPipe", "1F1B")]
    patches = {
        name: {"python": f"{FOLDER}/libraries.py:{name}"}
        for name in ("checkpoint_blocks", "fuse_projections")
    }
    cases |= {
        "llama-step": library_case(
            "llama",
            model=own,
            backward={"step": f"{FOLDER}/libraries.py:step"},
            matrix=both | {"layout": data_parallel + schedules},
        ),
        "llama-torch": library_case("llama", model=own, matrix=both | {"layout": data_parallel}),
        "llama-tp": library_case("llama", matrix=both | {"layout": {"tp": 2}, "padding": ["keep", "trim"]}),
        "mixtral-ep": library_case("mixtral", matrix=both | {"layout": {"ep": 2}}),
        "qwen3-dtensor": library_case(
            "qwen3", model={"parallelize": "dtensor"}, matrix=both | {"layout": {"tp": 2}}
        ),
        "gpt2-fsdp": library_case(
            "gpt2", model={"parallelize": "fsdp"}, matrix=both | {"layout": {"fsdp": 3}}
        ),
        "flux": library_case(
            "flux", matrix=both | {"layout": [{"ulysses": 2}, {"ring": 2}, {"ring": 2, "ulysses": 2}]}
        ),
        "flux-patches": library_case("flux", patches=patches, matrix=both | {"patch": list(patches)}),
        "llama-autocast": library_case(
            "llama",
            patches={"autocast": {"autocast": "bfloat16"}},
            matrix=both | {"dtype": "float32", "patch": "autocast", "layout": [{}, {"tp": 2}]},
        ),
        "wan": library_case("wan", matrix=both | {"layout": {"ulysses": 2}}),
    }
    return {f"training-{name}": case for name, case in cases.items()}
