"""Reads the gradients of a script's first training step, and tells when that step is over."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ..worker.channel import Json
from ..worker.parameters import Parameters
from ..worker.placements import Parallelized, local_part
from ..worker.reductions import Reductions
from .message_file import MessageFile
from .names import Module, ModuleNames
from .taps import Grid, ScriptTaps


class Gradients:
    """Each is read just before its optimiser uses it, as the script may reduce it only then."""

    def __init__(self, request: Json, grid: Grid, names: ModuleNames, stop: Callable[[], None]) -> None:
        self._request = request
        self._grid = grid
        self._names = names
        self._stop = stop
        self._models: list[Module] = []
        self._taps: ScriptTaps | None = None
        self._read: set[int] = set()
        self._described: list[Json] = []
        self._file: MessageFile | None = None
        self.has_stepped = False

    def watch(self) -> None:
        register_optimizer_step_pre_hook(self._before_step)
        mock.patch.object(Module, "zero_grad", _preceded_by(self._before_clearing, Module.zero_grad)).start()
        # A DTensor needs its process group to say where it lies.
        destroy = _preceded_by(self._before_destroying, dist.destroy_process_group)
        mock.patch.object(dist, "destroy_process_group", destroy).start()

    def add_model(self, model: Module, taps: ScriptTaps) -> None:
        self._models.append(model)
        self._taps = taps
        if self._grid.mesh.numel() == 1 and self._request["backward"]["is_tapped"]:
            self._parameters([model]).report_order(taps.backward_order.setdefault)

    def finish(self) -> Json:
        """Their values are in a file, because the rank asks for them after the script has ended."""
        if not self.has_stepped:
            self._read_gradients(self._unread())
        if self._file:
            self._file.close()
        unread = {id(each) for each in self._unread() if each.requires_grad}
        paths = self._paths(self._models).items()
        names = [
            f"{path}.{leaf}"
            for module, path in paths
            for leaf, each in module._parameters.items()
            if id(each) in unread
        ]
        return {"parameters": self._described, "unread": [name.removeprefix(".") for name in names]}

    def _unread(self) -> list[torch.Tensor]:
        return [each for model in self._models for each in model.parameters() if id(each) not in self._read]

    def _has_gradients(self) -> bool:
        return any(each.grad is not None for each in self._unread())

    def _before_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        held = {id(each) for group in optimizer.param_groups for each in group["params"]}
        own = [each for each in self._unread() if id(each) in held]
        # An optimiser may hold copies in higher precision in place of the parameters.
        self._read_gradients(own if own or self.has_stepped else self._unread())
        self.has_stepped = bool(self._models)
        if not self._has_gradients():
            self._stop()

    def _before_clearing(self, *_: object) -> None:
        """A script without an optimiser has made its step by hand."""
        gradients = (local_part(each.grad, self._grid)[0] for each in self._unread() if each.grad is not None)
        # An engine may start with gradients that are views of its own zeroed buffer.
        if not self.has_stepped and any(each.any() for each in gradients):
            self._read_gradients(self._unread())
            self._stop()

    def _before_destroying(self, group: object = None) -> None:
        if group in (None, dist.group.WORLD) and not self.has_stepped and self._has_gradients():
            self._read_gradients(self._unread())

    def _read_gradients(self, tensors: Iterable[torch.Tensor]) -> None:
        wanted = {id(each) for each in tensors}
        self._read |= wanted
        if not wanted or not self._taps or not self._request["backward"]["is_tapped"]:
            return
        self._file = self._file or MessageFile(Path(self._request["folder"], "parameters"))
        parameters = self._parameters(self._models)
        with torch.no_grad():
            for index, described in enumerate(parameters.describe(self._taps.called)):
                if id(parameters.tensor(index)) in wanted:
                    self._described.append(described)
                    parameters.note_in_trace(index, self._taps.note_in_trace)
                    parameters.send(index, self._file)

    def _paths(self, models: list[Module]) -> dict[Module, str]:
        return {each: path for model in models for each, path in self._names.paths_in(model).items()}

    def _parameters(self, models: list[Module]) -> Parameters:
        reductions = Reductions(Parallelized(None), self._grid, self._request["unreduced"], has_step=True)
        return Parameters(self._paths(models), self._grid, reductions)


def _preceded_by(first: Callable[..., None], function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def both(*arguments: Any, **named: Any) -> Any:
        first(*arguments, *named.values())
        return function(*arguments, **named)

    return both
