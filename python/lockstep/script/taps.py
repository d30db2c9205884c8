"""The taps of a script or an engine: all calls of its modules, as one long forward."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch

from ..tap_key import TapKey, is_output, module_name
from ..worker.channel import Json
from ..worker.digests import digest_tensors, weights_of
from ..worker.inputs import named_tensors
from ..worker.results import Part, Result
from ..worker.stages import Stages
from ..worker.steps import note_branches
from ..worker.taps import Taps, is_recomputing
from ..worker.tensors import TapReceiver, dtype_name, tensors_in
from .names import Module, ModuleNames, Place, unwrapped


@dataclass(frozen=True)
class Grid:
    mesh: torch.Tensor
    mesh_dim_names: tuple[str, ...]

    @staticmethod
    def of(degrees: dict[str, int]) -> "Grid":
        ranks = torch.arange(int(torch.tensor([1, *degrees.values()], device="cpu").prod()), device="cpu")
        return Grid(ranks.view(*degrees.values()), tuple(degrees))


@dataclass(frozen=True)
class Call:
    module: Module
    place: Place
    is_outermost: bool

    @staticmethod
    def of(module: Module, place: Place | None, callers: list["Call"]) -> "Call | None":
        """Returns None for a module inside its wrapper, and for a `forward` inside the module's call."""
        if place is None:
            return None
        is_repeated = (
            bool(callers)
            and callers[-1].place == place
            and unwrapped(callers[-1].module) is unwrapped(module)
        )
        return None if is_repeated else Call(module, place, not callers)


class ScriptTaps(Taps):
    def __init__(self, receiver: TapReceiver, grid: Grid, request: Json, names: ModuleNames) -> None:
        super().__init__(receiver, grid, Stages(), None)
        self._names = names
        self._has_backward = request["backward"]["is_tapped"]
        # The user's own taps: by the name that they were given, the name that they have.
        self._own: dict[str, str] = {}
        self._dtypes: Counter[str] = Counter()
        self._has_inputs = False
        # By a model's output: the part of it that was called last, unless the model itself was called.
        self._last_parts: dict[str, str] = {}
        self.begin_forward(request)

    def send_weights(self, model: Module) -> None:
        weights = digest_tensors(weights_of(self._names.paths_in(model)))
        self._receiver.ask({"kind": "weights", "digests": weights})

    def send_first_inputs(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self._has_inputs or not is_output(call.place.name):
            return
        self._has_inputs = True
        inputs = named_tensors({**{f"argument {index}": each for index, each in enumerate(args)}, **kwargs})
        digests = digest_tensors((name, each) for name, each in inputs if _has_values(each))
        self._receiver.ask({"kind": "inputs", "digests": digests})

    def enter_step(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        place, module = call.place, unwrapped(call.module)
        if self._loop is None or not self._is_wanted("is_step", place.name, place.path):
            return
        if "cache_context" not in vars(module):
            note_branches(module, self._on_branch)
        self._enter_step(place.name, place.path or "model", module, args, kwargs)

    def on_result(self, call: Call, value: object) -> object:
        # Otherwise this would keep alive a model that the script has dropped.
        if self._has_backward:
            self.called.add(unwrapped(call.module))
        name = call.place.name
        if (call.is_outermost or is_output(name)) and self._last_parts.get(
            call.place.output
        ) != call.place.output:
            self._last_parts[call.place.output] = name
        name = f"self.{name}" if name in self._own.values() else name
        return self._on_module_result(name, None, value)

    def on_own_tap(self, name: str, value: object) -> None:
        if is_recomputing():
            return
        is_taken = module_name(name) != name or name in self._calls or name in self._names.taken
        self._take(
            self._own.setdefault(name, f"tap.{name}" if is_taken else name),
            None,
            _with_text_as_numbers(value),
        )

    def summary(self) -> Json:
        left_out = set(self._left_out)
        if self._names.compiled:
            left_out.add("the modules inside compiled code")
        return {
            "structure": self._structure,
            "left_out": sorted(left_out),
            "own_taps": sorted(self._own.values()),
            "compiled": sorted(self._names.compiled),
            "results": {
                part: output for output, part in self._last_parts.items() if output not in ("", part)
            },
            "dtypes": self._dtypes,
            **self._about_calls(),
        }

    def _is_result(self, module: str) -> bool:
        return is_output(module) or module in self._own.values()

    def _may_be_sharded(self, result: Result, part: Part) -> bool:
        return True

    def _is_stage_result(self, module: str, tensor: torch.Tensor) -> bool:
        return False

    def _parsed(self, call: TapKey, value: object) -> Result:
        # What a model returns beside its tensors, such as a cache, shows in its later calls.
        is_searched = call.module in self._own.values() or (
            is_output(call.module) and next(tensors_in(value), None) is None
        )
        return Result(call, value, is_searched)

    def _is_tapped(self, call: TapKey, part: Part) -> bool:
        if not _has_values(part.tensor):
            return False
        # How a loss is divided among micro-batches and ranks is up to the script. Its gradients check that.
        is_loss = part.tensor.ndim == 0 and part.tensor.is_floating_point()
        if is_loss and self._request["trains"] and call.module not in self._own.values():
            self._left_out.append("losses")
            return False
        if part.tensor.is_floating_point() and call.module not in self._own.values():
            self._dtypes[dtype_name(part.tensor.dtype)] += 1
        return super()._is_tapped(call, part)


def _with_text_as_numbers(value: object) -> object:
    if isinstance(value, str):
        return torch.tensor([*map(ord, value), 0], device="cpu")
    return list(map(_with_text_as_numbers, value)) if type(value) is list else value


def _has_values(tensor: torch.Tensor) -> bool:
    """False while a model is traced, inside `vmap`, and for a packed dtype, which torch cannot convert."""
    if dtype_name(tensor.dtype).startswith(("bits", "float4")):
        return False
    is_traced = isinstance(tensor, torch._subclasses.FakeTensor) or torch._is_functional_tensor(tensor)
    return not is_traced and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
