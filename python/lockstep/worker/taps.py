"""Hooks that send each module's result and its gradient to the rank, which may substitute them."""

import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..lines.tracer import Tracer
from ..tap_key import OUTPUT, TapKey, gradient_name, module_name
from .channel import Json
from .compiled import CompiledRegions
from .module_paths import is_wrapper, without_wrappers
from .placements import REPLICATED, PlacementRule, RankGrid, always, local_part
from .replace import with_local_values, with_tensors
from .results import Part, Result
from .stages import Stages
from .step_arguments import named_arguments
from .steps import Loop, note_branches
from .tensors import TapReceiver, tensors_in


class Taps:
    def __init__(
        self, receiver: TapReceiver, mesh: RankGrid, stages: Stages, has_updated: Callable[[], bool] | None
    ) -> None:
        """`has_updated` is given for a training step, and tells whether it has changed the weights so far."""
        self._has_updated = has_updated
        self._is_after_update = False
        self._receiver = receiver
        self._mesh = mesh
        self._stages = stages
        # By tap name: the modules of which this rank has only its stage.
        self._incomplete: set[str] = set()
        # The latest result of a module that is not on every rank, with some values of each tensor.
        self._stage_result: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._request: Json = {}
        self._intervenes = False
        self._structure: Json = {}
        self._left_out: list[str] = []
        # The name of the last tap that this forward sent.
        self.latest = ""
        # The modules that may get a probe, until a forward intervenes.
        self._unprobed: dict[torch.nn.Module, str] = {}
        # The modules that may be steps, until a forward has a loop.
        self._unasked: dict[torch.nn.Module, str] = {}
        self._loop: Loop | None = None
        self._wanted: dict[tuple[str, str], bool] = {}
        # By module: the number of its latest call. A loop may skip numbers.
        self._calls: Counter[str] = Counter()
        self._call_count = 0
        # The modules that ran in this forward, and the gradients that its backward has reached, in order.
        self.called: set[torch.nn.Module] = set()
        self.backward_order: dict[str, None] = {}
        # By module: its calls that ran without gradients, which reentrant checkpointing runs again with them.
        self._without_gradient: defaultdict[str, list[TapKey]] = defaultdict(list)
        self._gradient_hooks: list[torch.utils.hooks.RemovableHandle] = []
        # Set once `lockstep explain` asks for a trace.
        self.tracer: Tracer | None = None
        # A model may call its modules from several threads.
        self._lock = threading.Lock()

    def hook(
        self,
        paths: dict[torch.nn.Module, str],
        rules: dict[torch.nn.Module, PlacementRule],
        compiled: CompiledRegions,
    ) -> None:
        """Registers the hooks. Call it last, so that a tap sees the result of the module's own hooks."""
        take = outside_compiler(self._on_result)
        for module, path in paths.items():
            name = without_wrappers(path)
            if not name or is_wrapper(module) or isinstance(module, torch.jit.ScriptModule):
                continue
            if module in compiled.inside:
                continue
            if module in self._stages.own:
                module.register_forward_hook(outside_compiler(self._note_stage_result))
            if module in self._stages.stand_ins:
                continue
            name = module_name(name)
            if module in self._stages.incomplete:
                self._incomplete.add(name)
            hook: Callable[[object], object] = partial(take, module, name, rules.get(module))
            if module in compiled.maybe_inside:
                module.register_forward_hook(partial(_unless_compiling, hook))
                continue
            module.register_forward_hook(lambda _module, _inputs, result, hook=hook: hook(result))
            self._unprobed[module] = self._unasked[module] = name

    def begin_forward(self, request: Json) -> None:
        self._request, self._intervenes = request, request["intervenes"]
        self._structure, self._left_out, self.latest = {}, [], ""
        self._calls.clear()
        self._wanted.clear()
        self._is_after_update = False
        self.called.clear()
        self.backward_order.clear()
        self._without_gradient.clear()
        self._call_count = 0
        self._loop = None
        if request.get("steps") and request["taps"] != "none":
            self._loop = Loop(request, self._receiver, self._mesh, self._calls, self._send_step_input)
            self._hook_steps()
        if self._intervenes:
            self._hook_probes()

    def note_in_trace(self, name: str, tensor: torch.Tensor) -> None:
        if self.tracer and self._request.get("trace"):
            self.tracer.on_tap(name, local_part(tensor, self._mesh)[0], self._receiver.ask)

    def finish_forward(self, result: object, has_sent: bool) -> Json:
        if not self._may_return_stage_result(has_sent):
            self._stage_result = []
        self._take(OUTPUT, None, result)
        self._stage_result = []
        # A module may return a parameter, which would keep its hook.
        while self._gradient_hooks:
            self._gradient_hooks.pop().remove()
        return {"structure": self._structure, "left_out": sorted(set(self._left_out)), **self._about_calls()}

    def _about_calls(self) -> Json:
        return {"module_calls": self._call_count, **(self._loop.finish() if self._loop else {})}

    def is_early_result(self, tensor: torch.Tensor, has_sent: bool) -> bool:
        """True for a tensor in the model's result that is only the activation of an early pipeline stage."""
        return self._may_return_stage_result(has_sent) and self._is_stage_result(OUTPUT, tensor)

    def send_input_gradient(self, name: str, gradient: torch.Tensor, sample_axis: int | None) -> None:
        if self._request["taps"] != "none":
            self.backward_order[name] = None
            self._tap(Part(gradient, (), name=name), None, sample_axis=sample_axis)

    def _may_return_stage_result(self, has_sent: bool) -> bool:
        # Ranks with other experts look like stages too, but only a stage sends its activations on.
        return has_sent and not self._stages.is_last

    def _note_stage_result(self, _module: object, _inputs: object, result: object) -> None:
        if is_recomputing():
            return
        self._stage_result = [
            (tensor, self._some_values(tensor))
            for tensor in tensors_in(result)
            if not tensor.is_meta and not tensor.is_nested
        ]

    def _some_values(self, tensor: torch.Tensor) -> torch.Tensor:
        """These show a change in place, which a tensor's version does not count if a collective makes it."""
        flat = local_part(tensor.detach(), self._mesh)[0].flatten()
        return flat[:: 1 + len(flat) // 1024].clone()

    def _is_stage_result(self, module: str, tensor: torch.Tensor) -> bool:
        """The model's own result counts only if nothing was done to it after the stage's last module."""
        if module != OUTPUT:
            return module in self._incomplete
        return any(
            (each is tensor or each is tensor._base) and torch.equal(self._some_values(each), values)
            for each, values in self._stage_result
        )

    def _hook_steps(self) -> None:
        enter = outside_compiler(self._enter_step)
        while self._unasked:
            module, name = self._unasked.popitem()
            if self._is_wanted("is_step", name):
                note_branches(module, self._on_branch)
                # First, so that it sees the arguments before a parallel style has converted them.
                module.register_forward_pre_hook(partial(enter, name, name), prepend=True, with_kwargs=True)

    def _on_branch(self, name: str) -> None:
        if self._loop:
            self._loop.branch = name

    def _enter_step(
        self, name: str, path: str, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        if self._loop is not None and not is_recomputing():
            with self._lock:
                self._loop.enter(name, path, named_arguments(module, args, kwargs))

    def _send_step_input(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        is_final = not self._request["steps"]["takes_substitutes"]
        return self._tap(Part(tensor, (), name=name), None, is_final=is_final)

    def _hook_probes(self) -> None:
        probe = outside_compiler(self._probe)
        for module, name in list(self._unprobed.items()):
            if self._is_wanted("probes", TapKey(name, probe="in").name()):
                del self._unprobed[module]
                module.register_forward_pre_hook(lambda _module, inputs, name=name: probe(name, inputs))

    def _on_result(
        self, module: torch.nn.Module, name: str, rule: PlacementRule | None, value: object
    ) -> object:
        self.called.add(module)
        return self._on_module_result(name, rule, value)

    def _on_module_result(self, name: str, rule: PlacementRule | None, value: object) -> object:
        if not is_recomputing():
            return None if self._follows_update(name) else self._take(name, rule, value)
        if self._without_gradient[name] and torch.is_grad_enabled():
            with self._lock:
                call = self._without_gradient[name].pop()
                for part in self._named(call, value).parts():
                    if self._is_tapped(call, part):
                        self._hook_gradient(name, part)
        return None

    def _follows_update(self, module: str) -> bool:
        """Later forwards have weights that depend on the batch, so no single sample is their reference."""
        starts_again = module == next(iter(self._calls), None)
        if self._has_updated and starts_again and not self._is_after_update and self._has_updated():
            self._is_after_update = True
            self._left_out.append("the modules' calls after the step changed the weights")
        return self._is_after_update

    def _take(self, module: str, rule: PlacementRule | None, value: object) -> object:
        if self._request["taps"] == "none":
            return None
        with self._lock:
            call = self._next_call(module)
            self._calls[module] += 1
            self._call_count += module != OUTPUT
            # Jitter rounds the taps of every step.
            is_kept = self._loop is None or self._loop.keeps(module)
            if not (is_kept or self._intervenes):
                return None
            if not torch.is_grad_enabled() and self._request["backward"]["is_tapped"]:
                self._without_gradient[module].append(call)
            result = self._named(call, value)
            self._left_out += result.left_out
            tensors = []
            for part in result.parts():
                if self._is_tapped(call, part):
                    if not self._is_result(module):
                        self._hook_gradient(module, part)
                    whole = always(self._mesh.mesh_dim_names or (), REPLICATED)
                    is_stage_result = self._is_stage_result(module, part.tensor)
                    part.tensor = self._tap(
                        part,
                        rule if self._may_be_sharded(result, part) else whole,
                        is_stage_result,
                        is_kept=is_kept,
                    )
                tensors.append(part.tensor)
            if self._loop:
                self._loop.leave(module)
            is_replaced = self._intervenes and not self._is_result(module)
            return with_tensors(value, iter(tensors)) if is_replaced else None

    def _is_result(self, module: str) -> bool:
        """A result is always tapped, and never replaced."""
        return module == OUTPUT

    def _may_be_sharded(self, result: Result, part: Part) -> bool:
        return result.may_be_sharded(part)

    def _parsed(self, call: TapKey, value: object) -> Result:
        return Result(call, value)

    def _named(self, call: TapKey, value: object) -> Result:
        result = self._parsed(call, value)
        if (expected := (self._request["structure"] or {}).get(call.name())) is not None:
            result.name_like(expected, len(self._request["samples"]), self._request["is_other_model"])
        elif (structure := result.structure()) is not None:
            self._structure[call.name()] = structure
        return result

    def _is_tapped(self, call: TapKey, part: Part) -> bool:
        # How a loss is divided among micro-batches and ranks is up to the step. Its gradients check that.
        if (
            self._has_updated
            and call.module != OUTPUT
            and part.tensor.ndim == 0
            and part.tensor.is_floating_point()
        ):
            self._left_out.append("losses inside the model")
            return False
        is_step_result = self._loop is not None and self._loop.is_result(call.module)
        if self._request["taps"] == "all" or self._is_result(call.module) or is_step_result:
            return True
        return self._is_wanted("wants", part.name, call.with_path(part.path).name())

    def _hook_gradient(self, module: str, part: Part) -> None:
        if self._request["backward"]["is_tapped"] and part.tensor.requires_grad:
            is_stage_result = module in self._incomplete
            hook = partial(
                outside_compiler(self._on_gradient), gradient_name(part.name), part.row, is_stage_result
            )
            self._gradient_hooks.append(part.tensor.register_hook(hook))

    def _on_gradient(
        self, name: str, row: int | None, is_stage_result: bool, gradient: torch.Tensor | None
    ) -> torch.Tensor | None:
        with self._lock:
            # A graph that is kept may be run again.
            if gradient is None or name in self.backward_order:
                return None
            self.backward_order[name] = None
            substitute = self._tap(Part(gradient, (), name=name, row=row), None, is_stage_result)
            return None if substitute is gradient else substitute

    def _probe(self, module: str, inputs: tuple[object, ...]) -> tuple[object, ...]:
        """Taps a module's first argument."""
        if not self._intervenes or is_recomputing() or not inputs or not isinstance(inputs[0], torch.Tensor):
            return inputs
        with self._lock:
            if self._loop and not self._loop.keeps(module):
                return inputs
            call = self._next_call(module)
            return (self._tap(Part(inputs[0], (), name=call.with_probe("in").name()), None), *inputs[1:])

    def _next_call(self, module: str) -> TapKey:
        return TapKey(module, self._calls[module] + 1)

    def _tap(
        self, part: Part, rule: PlacementRule | None, is_stage_result: bool = False, **details: object
    ) -> torch.Tensor:
        """Sends a tap. Returns the tensor that the forward continues with."""
        tensor = part.tensor
        if tensor.is_meta or tensor.is_nested:
            return tensor
        local, placements = local_part(tensor.detach(), self._mesh)
        if rule is not None:
            placements |= rule(part.position or 0, local)
        self.note_in_trace(part.name, tensor)
        self.latest = part.name
        stage = self._stages.number if is_stage_result else None
        message = {
            "kind": "tap",
            "name": part.name,
            "row": part.row,
            "spreads": placements,
            "stage": stage,
            **details,
        }
        if not self._intervenes or details.get("is_final"):
            self._receiver.send(message, local)
            return tensor
        values = self._receiver.exchange(message, local)
        if values is None or tensor.layout != torch.strided:
            return tensor
        return with_local_values(tensor, local, values)

    def _is_wanted(self, question: str, name: str, alias: str = "") -> bool:
        if (question, name) not in self._wanted:
            message = {"kind": question, "name": name, "alias": alias or name}
            self._wanted[question, name] = self._receiver.ask(message)["wanted"]
        return self._wanted[question, name]


def is_recomputing() -> bool:
    """True while activation checkpointing runs a part of the forward again, inside the backward."""
    return torch._C._current_graph_task_id() != -1


def outside_compiler(hook: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled code must call a hook, not trace it. `disable` imports the compiler, which is slow."""
    return torch.compiler.disable(hook) if "torch._dynamo" in sys.modules else hook


def _unless_compiling(
    hook: Callable[[object], object], _module: object, _inputs: object, result: object
) -> object:
    return None if torch.compiler.is_compiling() else hook(result)
