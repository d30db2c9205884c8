"""Tap names. This is the only Python code that builds them; it mirrors runner/base/core/tap_key.h."""

import re
from dataclasses import dataclass

# The module name under which the model's own result is tapped.
OUTPUT = "output"
_GRADIENT = "grad:"
_UPDATE = "update:"
_INPUTS = "inputs."


def output_name(model: str) -> str:
    """Returns the name for the result of one of a script's models. `model` is "" if it has only one."""
    return f"{OUTPUT}:{model}" if model else OUTPUT


def is_output(module: str) -> bool:
    return module.partition(":")[0] == OUTPUT


def module_name(path: str) -> str:
    """Returns the name that taps use for the submodule at `path`, which must not collide with OUTPUT."""
    return f"self.{path}" if is_output(path) or path.startswith((_GRADIENT, _UPDATE)) else path


def parameter_name(path: str) -> str:
    """The same for a parameter, whose gradient must not be taken for an input's."""
    return f"self.{path}" if path.startswith(_INPUTS) else path


def gradient_name(name: str) -> str:
    """Returns the name of the gradient of a tap or a parameter."""
    return _GRADIENT + parameter_name(name)


def input_gradient_name(name: str) -> str:
    return _GRADIENT + _INPUTS + name


def is_gradient(tap: str) -> bool:
    return tap.startswith(_GRADIENT)


def update_name(name: str) -> str:
    return _UPDATE + name


def without_call(tap: str) -> str:
    """Returns the name that the tap has in its module's first call."""
    return re.sub(r"#\d+(?=\[|$)", "", tap)


def step_input_name(module: str, argument: str) -> str:
    return f"{module}.{_INPUTS}{argument}".replace("[", "(").replace("]", ")")


@dataclass(frozen=True)
class TapKey:
    """Identifies one tensor of a forward. Its name looks like "blocks.0.attn#2[1]"."""

    module: str
    # Which call of the module within the forward, from 1. The name shows it from 2 on, as "#2".
    call: int = 1
    # Which of the call's results, if it has several: "[1]".
    index: int | None = None
    # A value inside the module, which only `lockstep explain` taps: "[keys]". For the model's own
    # result, the path of a part that has no index: "[frames]". Otherwise empty.
    probe: str = ""

    def name(self) -> str:
        call = f"#{self.call}" if self.call > 1 else ""
        index = "" if self.index is None else f"[{self.index}]"
        probe = f"[{self.probe}]" if self.probe else ""
        return f"{self.module}{call}{index}{probe}"

    def with_probe(self, part: str) -> "TapKey":
        """Returns the key of a value inside the same call."""
        return TapKey(self.module, self.call, probe=part)

    def with_path(self, path: tuple[str | int, ...]) -> "TapKey":
        """Returns the key of a part of the result that has no index: "output[frames]"."""
        text = ".".join(map(str, path)).replace("[", "(").replace("]", ")")
        # A bare number would be read as an index.
        return self.with_probe(f"item{text}" if text.lstrip("-").isdigit() else text)

    def result(self, position: int, count: int) -> "TapKey":
        """Returns the key of one of the `count` tensors that the same call returned."""
        return TapKey(self.module, self.call, None if count == 1 else position)
