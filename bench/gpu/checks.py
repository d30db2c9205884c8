"""The checks, in the order in which they start."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from bench.gpu import built_in_checks as built_in
from bench.gpu import measurements
from bench.gpu import python_checks as python
from bench.gpu.runner import Runner


@dataclass(frozen=True)
class Check:
    name: str
    function: Callable[[Runner], None]
    env: Mapping[str, str] = field(default_factory=dict)
    # The most of the whole time limit that it may take, so that a hang leaves time for the others.
    share: float = 0.45
    needs_gpu: bool = False
    # These come last, one at a time: they measure time, or fill the GPU's memory.
    runs_alone: bool = False


_NCCL = {"LOCKSTEP_NCCL_ON_SHARED_GPU": "1", "NCCL_SOCKET_IFNAME": "lo", "NCCL_DEBUG": "WARN"}

CHECKS = [
    Check("doctor", built_in.doctor, share=0.15),
    Check("python-models", python.python_models),
    Check("families", built_in.families),
    Check("doctor-nccl", built_in.doctor, _NCCL, needs_gpu=True, share=0.15),
    Check("staged-collectives", python.staged_collectives, share=0.15),
    Check("own-script", python.own_script),
    Check("planted-faults", built_in.planted_faults),
    Check("readme-example", python.readme_example),
    Check("families-nccl", built_in.families, _NCCL, needs_gpu=True),
    Check("python-models-nccl", python.python_models, _NCCL, needs_gpu=True),
    Check("against-the-cpu", built_in.against_the_cpu),
    Check("known-bugs", python.known_bugs),
    Check("known-gradient-bugs", python.known_gradient_bugs),
    Check("training", python.training),
    Check("large-model", python.large_model),
    Check("fused-kernel", built_in.fused_kernel),
    Check("gate-and-profile", built_in.gate_and_profile),
    Check("forward-noise", measurements.forward_noise),
    Check("backward-noise", measurements.backward_noise),
    Check("built-in-noise", measurements.built_in_noise),
    Check("gate-tests", partial(python.gpu_tests, "test_gpu_gate.py"), needs_gpu=True),
    Check("patch-tests", partial(python.gpu_tests, "test_gpu_patches.py"), needs_gpu=True),
    Check("out-of-memory", measurements.out_of_memory, share=0.15, runs_alone=True),
    Check("cost", measurements.cost, runs_alone=True),
]
