"""Watches the script from inside its process, and reports to main.py when it ends."""

import argparse
import ast

# torch imports these lazily, and they cannot be imported while Python exits.
import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401
import contextlib
import json
import linecache
import multiprocessing
import os
import re
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch.nn.attention import SDPBackend
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ..script.attach import on_exit
from ..script.calls import Interception
from ..script.names import Module
from ..script.rendezvous import keep_rendezvous_local
from ..worker.channel import Json
from ..worker.failure import UsageError
from ..worker.group import use_gloo_for_nccl
from ..worker.imports import ImportWatcher
from ..worker.linux import remove_openmp_registration
from ..worker.tensors import dtype_name
from .class_case import class_case
from .models import Model, Models
from .text import NeedsCommand

_ATTEND = torch.nn.functional.scaled_dot_product_attention


def start(request: Json, _imports: ImportWatcher) -> None:
    keep_rendezvous_local(request["group"])
    if torch.cuda.device_count() == 0:
        use_gloo_for_nccl()
    if multiprocessing.parent_process() is None:
        Observer(request).start()


class Observer:
    def __init__(self, request: Json) -> None:
        self._request = request
        self._process = os.getpid()
        self._models = Models()
        self._attention_watch = contextlib.ExitStack()
        self._arguments = sys.argv[1:]
        # The places in the top level of a file from which the script parsed its flags or called a module.
        self._top_lines: set[tuple[str, int]] = set()
        self._seen: Json = {
            "flags": [],
            "trains": False,
            "has_fused_attention": False,
            "is_distributed": False,
        }
        self._first_seed, self._first_state = torch.initial_seed(), torch.get_rng_state()
        self._has_called = False
        self._has_finished = False

    def start(self) -> None:
        Interception(self).start()
        self._models.watch()
        self._watch_flags()
        register_optimizer_step_pre_hook(lambda *_: self._stop())
        on_exit(self._finish)

    def before(
        self, module: Module, callers: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if callers or self._has_finished:
            return None
        if not self._has_called:
            self._has_called = True
            # Python removes this name when the script ends.
            self._seen["file"] = getattr(sys.modules["__main__"], "__file__", "")
        self._seen["is_distributed"] |= dist.is_initialized()
        self._note_top_lines()
        self._models.note_call(module, args, kwargs)
        # Only during a call, so that the script can still compile or replace the function.
        if torch.nn.functional.scaled_dot_product_attention is _ATTEND:
            self._attention_watch.enter_context(
                mock.patch.object(torch.nn.functional, "scaled_dot_product_attention", self._attend)
            )
        return True

    def after(self, call: Any, result: object) -> None:
        self._attention_watch.close()

    def tap(self, name: str, value: object) -> None:
        pass

    def _note_top_lines(self) -> None:
        for frame, line in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_name == "<module>":
                self._top_lines.add((frame.f_code.co_filename, line))

    def _watch_flags(self) -> None:
        parse = argparse.ArgumentParser.parse_known_args

        def parse_and_note(parser: argparse.ArgumentParser, args: Any = None, namespace: Any = None) -> Any:
            parsed, rest = parse(parser, args, namespace)
            if list(sys.argv[1:] if args is None else args) == self._arguments:
                self._note_top_lines()
                self._seen["flags"] += [
                    {
                        "name": max(each.option_strings, key=len),
                        "value": str(getattr(parsed, each.dest, None)),
                        "choices": [str(choice) for choice in each.choices or ()],
                    }
                    for each in parser._actions
                    if each.option_strings and each.nargs in (None, "?")
                ]
            return parsed, rest

        mock.patch.object(argparse.ArgumentParser, "parse_known_args", parse_and_note).start()

    def _attend(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        """Notes the kernel, because `math_attention` is an error where it changes nothing."""
        if not torch.compiler.is_compiling():
            with contextlib.suppress(RuntimeError, TypeError):
                is_fused = torch._fused_sdp_choice(*args, **kwargs) != SDPBackend.MATH.value
                self._seen["has_fused_attention"] |= is_fused
        return _ATTEND(*args, **kwargs)

    def _stop(self) -> None:
        """A case looks no further than the first optimiser step, and training may go on for days."""
        if self._has_called and not self._has_finished:
            self._seen["trains"] = True
            remove_openmp_registration(self._process)
            os._exit(0)

    def _finish(self) -> None:
        has_failed = hasattr(sys, "last_value")
        if not self._has_called or self._has_finished or has_failed or os.getpid() != self._process:
            return
        self._has_finished = True
        # Those of the trials would look like the script's.
        warnings.simplefilter("ignore")
        try:
            report = self._report()
        except UsageError as error:
            report = {"error": str(error)}
        Path(self._request["folder"], f"seen-{self._process}.json").write_text(json.dumps(report))

    def _report(self) -> Json:
        model, others = self._models.choose(self._request["model"])
        dtype = model.autocast or model.dtype()
        source = "".join(linecache.getlines(self._seen["file"]))
        # A script may make its group only if there are several ranks.
        makes_group = re.search(r"\binit_(process_group|device_mesh)\(", source)
        self._seen["is_distributed"] |= makes_group is not None and "WORLD_SIZE" in source
        report = self._seen | {
            "others": others,
            "dtype": dtype_name(dtype) if dtype in (torch.bfloat16, torch.float16) else "float32",
            "is_seeded": torch.initial_seed() != self._first_seed
            or torch.equal(torch.get_rng_state(), self._first_state),
            "source": source,
            "arguments": self._arguments,
            "interpreter": sys.executable,
            "prefix": sys.prefix,
            "reason": self._request["reason"],
        }
        try:
            return report if report["reason"] else report | {"lines": self._class_case(model)}
        except NeedsCommand as reason:
            return report | {"reason": str(reason)}
        except Exception as error:
            # The trials run the user's code in ways that the script did not.
            cause = f"{type(error).__name__}: {str(error)[:200]}"
            return report | {
                "reason": f"its model fails when it is built or called as a case would do it ({cause})"
            }

    def _class_case(self, model: Model) -> tuple[list[str], list[str]]:
        if self._seen["is_distributed"]:
            raise NeedsCommand("it makes its own process group")
        run_at_import = {file for file, line in self._top_lines if not _is_guarded(file, line)}
        return class_case(model, self._seen, run_at_import, self._request)


def _is_guarded(file: str, line: int) -> bool:
    """True if this line is under an `if __name__ == "__main__"`."""
    return any(
        isinstance(each, ast.If)
        and "__name__" in ast.unparse(each.test)
        and each.lineno <= line <= (each.end_lineno or 0)
        for each in ast.parse("".join(linecache.getlines(file))).body
    )
