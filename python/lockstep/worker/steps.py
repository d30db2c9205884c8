"""The loop of a case with `steps`: taps each step's inputs, and goes on with the reference's.

Calls belong to one step, as its guidance branches, while their first tensor and their timestep stay the same.
The reference's worker lists its calls (see runner/check/compare/step_index.h). A variant finds each of its
own among those, and numbers its taps alike, although it may run only one branch or skip some modules.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import torch

from ..tap_key import TapKey, step_input_name
from .call_numbers import CallNumbers
from .channel import Json
from .nearest_rows import Candidate, Match, match_rows
from .placements import RankGrid, local_part
from .step_arguments import Replacement, tensors_among
from .tensors import TapReceiver

_TIMESTEP_NAMES = ("timestep", "timesteps", "t", "time", "sigma", "step", "cache_position", "position_ids")
# How far ahead a call is sought, for ranks that take turns with the steps or with tiles.
_STEPS_AHEAD = 8


class Loop:
    """The steps of one forward."""

    def __init__(
        self,
        request: Json,
        receiver: TapReceiver,
        mesh: RankGrid,
        calls: Counter[str],
        send: Callable[[str, torch.Tensor], torch.Tensor],
    ) -> None:
        """`calls` counts the forward's calls of each module, and `send` taps an input as `Taps._tap` does."""
        self._settings = request["steps"]
        self._samples: list[int] = request["samples"]
        self._receiver = receiver
        self._mesh = mesh
        self._calls = calls
        self._send = send
        self._reference: Json = self._settings["reference"] or {"calls": []}
        self._by_step: defaultdict[int, list[int]] = defaultdict(list)
        for index, call in enumerate(self._reference["calls"]):
            self._by_step[call["step"]].append(index)
        self._step = -1
        # The first tensor and the timestep of the latest call.
        self._state = torch.empty(0)
        self._timestep: float | None = None
        self._numbers = CallNumbers(self._reference, calls)
        # The step module that is running, with its first tensor and the counts before it.
        self._open: tuple[str, torch.Tensor, Counter[str]] | None = None
        self._replacements: list[Replacement] = []
        self._own: Json = {"calls": [], "inputs": {}, "counts": []}
        self._drift = 0.0
        self.branch = ""

    def is_result(self, module: str) -> bool:
        """True for a step module's result, which is tapped whatever the case's `taps` say."""
        return self._open is not None and self._open[0] == module and not self._settings["is_warm_up"]

    def keeps(self, module: str) -> bool:
        keep = self._settings["keep"]
        is_inside = self._open is not None and self._open[0] != module
        return not (is_inside and keep) or any(begin <= self._step < end for begin, end in keep)

    def enter(self, name: str, path: str, arguments: dict[str, Any]) -> None:
        """Call this before the module `name`, whose inputs are named from `path`."""
        tensors = {step_input_name(path, key): each for key, each in tensors_among(arguments)}
        if self._open is not None or not tensors:
            return
        parts = {tap: local_part(tensor.detach(), self._mesh)[0] for tap, tensor in tensors.items()}
        # The oracle's and the near ties' modes must see only the model's own operators.
        with torch._C.DisableTorchFunction():
            own = {tap: part.cpu() for tap, part in parts.items()}
            self._count_step(next(iter(own.values())), _timestep_in(arguments, self._mesh))
            values = self._reference_values(name, own)
            changed = {tap: each for tap, each in values.items() if not torch.equal(each, own[tap])}
        number = self._calls[name] + 1
        for tap, tensor in tensors.items():
            substitute = self._send(TapKey(tap, number).name(), tensor)
            if substitute is not tensor:
                changed[tap] = local_part(substitute.detach(), self._mesh)[0]
            self._own["inputs"][tap] = name
        call = {"tap": TapKey(name, number).name(), "number": number, "step": self._step}
        self._own["calls"].append(call | {"branch": self.branch, "timestep": self._timestep})
        with torch._C.DisableTorchFunction():
            self._replacements = [Replacement(parts[tap], each) for tap, each in changed.items()]
        self._open = (name, next(iter(parts.values())), self._calls.copy())

    def leave(self, module: str) -> None:
        """Call this after the result of any module has been tapped."""
        if self._open is None or self._open[0] != module:
            return
        (_, state, before), self._open = self._open, None
        with torch._C.DisableTorchFunction():
            for replacement in () if self._settings["overwrites"] else reversed(self._replacements):
                replacement.undo()
            self._state, self._replacements = state.to("cpu", copy=True), []
        counts, known = dict(self._calls - before), self._own["counts"]
        self._numbers.end(counts)
        if counts not in known:
            known.append(counts)
        self._own["calls"][-1]["counts"] = known.index(counts)

    def finish(self) -> Json:
        by_step = defaultdict(list)
        for call in self._own["calls"]:
            by_step[call["step"]].append(call)
        for calls in by_step.values():
            if len({call["branch"] for call in calls} - {""}) < len(calls):
                for index, call in enumerate(calls):
                    call["branch"] = str(index)
        return {"steps": None if self._settings["reference"] else self._own, "step_drift": self._drift}

    def _count_step(self, state: torch.Tensor, timestep: float | None) -> None:
        is_same = state.dtype == self._state.dtype and torch.equal(state, self._state)
        # A token may simply come twice.
        is_same &= state.is_floating_point() or timestep is not None
        self._step += not (self._step >= 0 and is_same and timestep == self._timestep)
        self._timestep = timestep

    def _reference_values(self, module: str, own: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Returns the values to go on with, by the name of the input."""
        if not self._settings["reference"]:
            return {}
        if self._settings["mode"] == "same_call":
            return self._of_same_call(self._calls[module] + 1, own)
        is_free = self._settings["mode"] == "free"
        if is_free:
            self._find_step_by_timestep()
        state = next((tap for tap, each in own.items() if each.is_floating_point()), next(iter(own)))
        matches = {} if is_free else {state: self._find_step_by_value(module, state, own[state])}
        calls = self._calls_in(self._step, module)
        for tap in own.keys() - matches.keys() if len(calls) > 1 or not is_free else ():
            matches[tap] = self._match(tap, own[tap], calls)
        found = {tap: match for tap, match in matches.items() if match is not None}

        def distance(call: int) -> tuple[float, bool]:
            errors = (match.error_by_call.get(call, 1.0) for match in found.values())
            return math.fsum(errors), call in self._numbers.matched

        if calls:
            self._numbers.begin(min(calls, key=distance))
        return {} if is_free else {tap: match.replaced for tap, match in found.items()}

    def _of_same_call(self, number: int, own: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        values = {}
        for tap, tensor in own.items():
            found = self._fetch(TapKey(tap, number).name(), self._samples[0], number)
            if found is None or found.limit == 0 or (match := match_rows(tensor, [found])) is None:
                continue
            self._drift = max(self._drift, match.error)
            is_whole = found.values.shape == tensor.shape
            values[tap] = found.values.to(tensor.dtype) if is_whole else match.replaced
        return values

    def _find_step_by_timestep(self) -> None:
        """A cache may skip whole calls."""
        calls = self._reference["calls"] if self._timestep is not None else []
        steps = (each["step"] for each in calls if each["timestep"] == self._timestep)
        self._step = next((step for step in steps if step >= self._step), self._step)

    def _find_step_by_value(self, module: str, tap: str, state: torch.Tensor) -> Match | None:
        """Counting misleads if a variant splits a call, leaves some to other ranks, or starts again."""
        best = self._match(tap, state, self._calls_in(self._step, module))
        others = (self._step - 1, *range(self._step + 1, self._step + 1 + _STEPS_AHEAD), 0)
        for index, step in enumerate(others):
            # Neighbouring steps may be within rounding of each other, so the one before is always tried.
            if best is not None and (best.error == 0 or (best.is_within_limit and index > 1)):
                break
            match = self._match(tap, state, self._calls_in(step, module))
            if match and match.is_within_limit and (best is None or match.error < best.error / 2):
                best, self._step = match, step
        return best

    def _calls_in(self, step: int, module: str) -> list[int]:
        calls = self._reference["calls"]
        return [
            i for i in self._by_step[step] if calls[i]["tap"] == TapKey(module, calls[i]["number"]).name()
        ]

    def _match(self, tap: str, own: torch.Tensor, calls: list[int]) -> Match | None:
        found = (
            self._fetch(TapKey(tap, self._reference["calls"][call]["number"]).name(), sample, call)
            for call in calls
            for sample in self._samples
        )
        return match_rows(own, [each for each in found if each is not None])

    def _fetch(self, name: str, sample: int, call: int) -> Candidate | None:
        reply, values = self._receiver.fetch({"kind": "step_input", "name": name, "sample": sample})
        return None if values is None else Candidate(values, reply["limit"], call)


def note_branches(module: Any, on_branch: Callable[[str], object]) -> None:
    """diffusers' pipelines name each guidance branch for their caches."""
    if (context := getattr(module, "cache_context", None)) is None:
        return

    def named(name: object, *args: Any, **kwargs: Any) -> Any:
        on_branch(name if isinstance(name, str) else "")
        return context(name, *args, **kwargs)

    vars(module)["cache_context"] = named


def _timestep_in(arguments: dict[str, Any], mesh: RankGrid) -> float | None:
    value = next((arguments[name] for name in _TIMESTEP_NAMES if arguments.get(name) is not None), None)
    if isinstance(value, torch.Tensor) and value.numel() > 0 and not value.is_complex():
        value = local_part(value, mesh)[0].max().item()
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None
