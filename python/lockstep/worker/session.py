"""A session: the process of one run. It answers the rank's requests, in the order of the `_on_` methods."""

import contextlib
import importlib
import inspect
import os
import random
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh

from ..lines.tracer import Tracer
from . import diffusers_adapter
from .about import describe_process
from .backward import Backward, ReachableAccumulators
from .benchmark import Benchmark
from .channel import Channel, ChannelClosed, Json
from .choices import Choices
from .compiled import CompiledRegions
from .deferred_init import DeferredInit
from .digests import digest_tensors, weights_of
from .failure import UsageError, add_hint, call_forward, report
from .forward_signature import signature_hint
from .group import Group
from .hang_log import HangLog
from .inputs import InputFunction, named_tensors, unpack_inputs
from .linux import keep_freed_memory
from .math_attention import chunk_math_attention
from .module_paths import ModulePaths
from .numerics import apply_numerics
from .operators import hash_operators, hash_values
from .oracle import AllFloat64, WidenMixedOperands
from .parameters import Parameters
from .pipeline import Pipeline, is_pipeline
from .pipeline_loading import check_weights, hide_progress_bars, load_pipeline, loads_pipeline
from .pipeline_noise import SampleNoise
from .placements import Parallelized
from .reductions import Reductions
from .shared_weights import SharedWeights, allow_resizing
from .stages import Stages, find_stages
from .state import State
from .taps import Taps
from .targets import resolve, resolve_patch
from .tensors import TensorSender, dtype_named, received_tensor
from .traffic import Traffic
from .transformers_config import build_from_settings, takes_config_object
from .weights import Precision, Weight, assign_weights, list_weights, mark_names
from .wide_weights import WidenOnUse, can_widen_on_use


class Session:
    _device: torch.device
    _precision: Precision
    _weight_scale: float
    _mesh: DeviceMesh
    _traffic: Traffic
    _model: torch.nn.Module
    _weights: list[Weight]
    _autocast: torch.dtype | None
    _compiled: CompiledRegions
    _parallelized: Parallelized
    _paths: ModulePaths
    _stages: Stages
    _benchmark: Benchmark

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._group = Group()
        self._hang_log = HangLog()
        self._functions: dict[str, Callable[..., Any]] = {}
        self._patches: list[Callable[..., Any]] = []
        self._to_compile: list[str] = []
        self._input_function: InputFunction | None = None
        self._taps: Taps | None = None
        self._backward_settings: Json | None = None
        self._backward: Backward | None = None
        self._package = ""
        self._deferred = DeferredInit()
        self._widen_on_use: WidenOnUse | None = None
        self._choices = Choices(lambda: self._taps.latest if self._taps else "")
        # What the user's code runs in, apart from the forward's own contexts.
        self._float64: contextlib.AbstractContextManager[object] = contextlib.nullcontext()

    def answer(self, request: Json) -> Json:
        self._hang_log.is_idle = False
        try:
            with torch.no_grad():
                return {"kind": "done", **getattr(self, f"_on_{request['kind']}")(request)}
        except ChannelClosed:
            raise
        except BaseException as error:
            return report(error)
        finally:
            self._hang_log.is_idle = True

    def _on_listen(self, request: Json) -> Json:
        return {"port": self._group.listen(request["one_host"])}

    def _on_build(self, request: Json) -> Json:
        self._hang_log.start(request["hang_log"])
        self._device = torch.device(request["device"])
        wide = request["wide"] and dtype_named(request["wide"])
        self._precision = Precision(dtype_named(request["dtype"]), wide)
        # First, because the user's modules may read their rank when they are imported.
        self._mesh = self._group.join(request["group"], self._device)
        self._traffic = Traffic(self._mesh)
        # The fork server has usually imported it. What it sets must be overridden either way.
        resolve(request["functions"]["model"])
        apply_numerics(request["numerics"])
        # Not in other runs, which must need the memory and time that they need without lockstep.
        if wide or request["widen_casts"] or request["numerics"]["math_attention"]:
            chunk_math_attention()
        if request["widen_casts"]:
            torch.set_default_dtype(torch.float64)
            self._float64 = AllFloat64()
        self._functions = {key: resolve(target) for key, target in request["functions"].items()}
        calls = zip(request["patches"], request["patch_options"], strict=True)
        self._patches = [resolve_patch(target, options) for target, options in calls]
        self._autocast = request["autocast"] and dtype_named(request["autocast"])
        self._choices.coarse_size = (
            2 if self._precision.rounded == torch.float32 and not self._autocast else 1
        )
        self._to_compile = request["compile"]
        self._weight_scale = request["weight_scale"]
        self._backward_settings = request["backward"]
        self._choices.follows_relu = bool(request["backward"]) and self._precision.rounded == torch.float32
        self._package = request["functions"]["model"].rpartition(":")[0].partition(".")[0]
        if make_inputs := self._functions.get("inputs"):
            self._input_function = InputFunction(
                make_inputs,
                request["seed"],
                self._precision,
                self._device,
                request["reference_on_cpu"],
                request["input_scale"],
            )

        # Buffers and a model's own weights must be the same on every rank and in every run.
        _seed(request["seed"])
        if setup := self._functions.get("setup"):
            setup(self._mesh)
        with self._float64, contextlib.nullcontext() if request["own_weights"] else self._deferred:
            self._model = _build(self._functions["model"], request, self._precision.rounded)
        if not isinstance(self._model, torch.nn.Module):
            target = request["functions"]["model"]
            raise UsageError(
                f"{target} gave a {type(self._model).__name__}, not a torch.nn.Module or a pipeline"
            )
        self._weights = list_weights(self._model, self._precision.rounded)
        return {"weights": [weight.describe() for weight in self._weights]}

    def _on_prepare(self, request: Json) -> Json:
        self._load_weights(request)
        self._model.eval()
        with self._float64:
            for patch in self._patches:
                if isinstance(self._model, Pipeline):
                    self._model.patch(patch)
                elif isinstance(patched := patch(self._model), torch.nn.Module):
                    self._model = patched
        self._compiled = CompiledRegions(self._model, self._to_compile)
        self._paths = ModulePaths(self._model)
        parallelize = partial(self._parallelize, request["adapter"], request["layout"])
        if isinstance(self._model, Pipeline):
            self._parallelized = self._model.parallelize(parallelize, request["adapter"], request["layout"])
        else:
            self._parallelized = parallelize(self._model)
        self._stages = find_stages(self._paths.modules_of(self._tapped_model()), self._paths.original_paths())
        if self._backward_settings:
            self._backward = self._prepare_backward(self._backward_settings)
        # Reseed randomly: a fixed seed would hide a forward that draws random numbers.
        _seed(int.from_bytes(os.urandom(4), "little"))
        return {}

    def _load_weights(self, request: Json) -> None:
        weights, self._weights = self._weights, []
        shared = SharedWeights(self._channel, request["supplied"])
        for weight in weights if isinstance(self._float64, AllFloat64) else ():
            weight.dtype = torch.float64 if weight.dtype == torch.float32 else weight.dtype
        # These read the weights outside of the forward's own calls.
        needs_all = self._backward_settings or self._patches or self._to_compile or request["layout"]
        is_oracle = not isinstance(self._float64, AllFloat64)
        wide = self._precision.wide
        if wide and is_oracle and shared.is_large and not needs_all and can_widen_on_use(self._model):
            self._widen_on_use = WidenOnUse(wide)
        assign_weights(
            weights,
            shared,
            self._precision,
            self._device,
            self._weight_scale,
            self._deferred,
            self._widen_on_use,
        )
        if self._widen_on_use:
            self._widen_on_use.hook(self._model)
        elif shared.is_large:
            allow_resizing(self._model)
        if self._backward_settings:
            mark_names(weights)

    def _on_inputs(self, request: Json) -> Json:
        assert self._input_function is not None
        sender = TensorSender(self._channel)
        for name, tensor in named_tensors(self._input_function.make(request["samples"])):
            sender.send({"kind": "input", "name": name}, tensor)
        return {}

    def _on_forward(self, request: Json) -> Json:
        # Not for `gate` and `profile`, which must time the model as it runs without lockstep.
        keep_freed_memory()
        inputs = self._inputs_of(request)
        if request["taps"] != "none" and self._taps is None:
            has_updated = (
                self._backward.parameters.have_changed
                if self._backward and "step" in self._functions
                else None
            )
            self._taps = Taps(TensorSender(self._channel), self._mesh, self._stages, has_updated)
            self._taps.hook(
                self._paths.modules_of(self._tapped_model()), self._parallelized.rules, self._compiled
            )

        paths = self._paths.modules_of(self._tapped_model()) if request["digests_weights"] else {}
        weights = digest_tensors(weights_of(paths))
        self._traffic.begin()
        reply: Json = {"operators": 0, "values": 0, "structure": None, "left_out": []}
        reply |= {"parameters": [], "backward_order": [], "weights": weights}
        if self._taps:
            self._taps.begin_forward(request)
        functions = [*self._functions.values(), *self._patches]
        state = State(self._parallelized.model, functions) if request["lists_changed_state"] else None
        with self._tracing(request), self._choices.begin(request):
            if request["record_operators"]:
                reply["operators"], result = hash_operators(lambda: self._run(request, inputs))
            else:
                result = self._run(request, inputs)
        reply |= self._traffic.finish()
        reply |= {"changed_state": state.changes()} if state else {}
        reply |= self._backward.finish(request, self._taps) if self._backward else {}
        if self._taps:
            reply |= self._taps.finish_forward(result, self._traffic.has_sent())
        if request["record_operators"]:
            reply["values"] = hash_values(self._model, result, self._mesh)
        return {**reply, **self._choices.finish(), "about": self._about()}

    def _on_parameter(self, request: Json) -> Json:
        assert self._backward is not None
        self._backward.parameters.send(request["index"], TensorSender(self._channel))
        return {}

    def _on_meter(self, request: Json) -> Json:
        if request["action"] != "begin":
            return self._benchmark.answer(request)
        model = self._tapped_model()
        self._benchmark = Benchmark(self._channel, self._device, model, self._call, self._inputs_of, request)
        return {"about": self._about()}

    def _tracing(self, request: Json) -> contextlib.AbstractContextManager[object]:
        if not request["trace"] or self._taps is None:
            return contextlib.nullcontext()
        self._taps.tracer = self._taps.tracer or Tracer(self._mesh.get_rank())
        return self._taps.tracer.tracing(request)

    def _inputs_of(self, request: Json) -> Json:
        if isinstance(self._model, Pipeline):
            self._model.noise.begin(request["samples"], request.get("input_seed"))
        if self._input_function is not None:
            return self._input_function.make(
                request.get("input_samples") or request["samples"], request.get("input_seed")
            )
        return unpack_inputs(request["inputs"], lambda i: self._fetch(i).to(self._device, copy=True))

    def _fetch(self, index: int) -> torch.Tensor:
        return received_tensor(self._channel.ask({"kind": "fetch", "index": index}))

    def _parallelize(self, adapter: str, layout: Json, model: Any) -> Parallelized:
        if not layout:
            return Parallelized(model)
        if function := self._functions.get("parallelize"):
            with ReachableAccumulators() if self._backward_settings else contextlib.nullcontext():
                returned = function(model, self._mesh, layout.get("options", {}))
            return Parallelized(model if returned is None else returned)
        if adapter in ("dtensor", "fsdp", "transformers"):
            module = importlib.import_module(f".{adapter}_adapter", __package__)  # Slow to import.
            parallelized: Parallelized = module.parallelize(model, self._mesh, layout)
            return parallelized
        if adapter == "diffusers" or diffusers_adapter.is_diffusers_model(model):
            return diffusers_adapter.parallelize(model, self._mesh, layout)
        if "options" in layout:
            raise UsageError("the layout has 'options', but the model has no 'parallelize' to take them")
        # A model may shard itself with the mesh from `setup`. Otherwise the rank sees no collective.
        return Parallelized(model)

    def _tapped_model(self) -> torch.nn.Module:
        """Returns the model to hook. A wrapper around it must not change the tap names."""
        called = self._parallelized.model
        is_rebuilt = isinstance(called, torch.nn.Module) and self._model not in called.modules()
        return called if is_rebuilt and not isinstance(self._model, Pipeline) else self._model

    def _prepare_backward(self, settings: Json) -> Backward:
        has_step = "step" in self._functions
        reductions = Reductions(self._parallelized, self._mesh, settings["unreduced"], has_step)
        paths = self._paths.modules_of(self._tapped_model())
        parameters = Parameters(paths, self._mesh, reductions)
        if self._mesh.size() == 1:
            parameters.report_order(lambda name: self._taps and self._taps.backward_order.setdefault(name))
        return Backward(self._channel, settings, parameters, has_step, self._input_function)

    def _run(self, request: Json, inputs: Json) -> object:
        if self._backward is None:
            return self._call(inputs)
        return self._backward.run(
            request,
            inputs,
            lambda given: self._call(given, self._functions.get("step")),
            lambda tensor: (
                self._taps is not None and self._taps.is_early_result(tensor, self._traffic.has_sent())
            ),
        )

    def _call(self, inputs: Json, step: Callable[..., Any] | None = None) -> object:
        model = self._parallelized.model
        with (
            self._widen_on_use or contextlib.nullcontext(),
            contextlib.nullcontext() if self._precision.wide is None else WidenMixedOperands(self._precision),
            contextlib.nullcontext()
            if self._autocast is None
            else torch.autocast(self._device.type, self._autocast),
            self._float64,
        ):
            if call := step or self._functions.get("call"):
                result = call_forward(call, model, inputs)
            else:
                result = self._call_with_keywords(model, inputs)
        self._compiled.check_used()
        return result

    def _call_with_keywords(self, model: Callable[..., Any], inputs: Json) -> object:
        try:
            return call_forward(model, **{**diffusers_adapter.default_inputs(self._model), **inputs})
        except Exception as error:
            if not isinstance(self._model, Pipeline):
                add_hint(error, signature_hint(self._tapped_model(), inputs))
            raise

    def _about(self) -> Json:
        return describe_process(self._package, self._parallelized.stand_ins)


def _seed(seed: int) -> None:
    random.seed(seed)
    # torch.manual_seed() reads the source of its callers for each kind of device, which is slow.
    (torch.manual_seed if torch.cuda.is_available() else torch.default_generator.manual_seed)(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)


def _build(build: Callable[..., Any], request: Json, dtype: torch.dtype) -> Any:
    stored, given = request["stored_config"], request["config"]
    if takes_config_object(build, given):
        return build_from_settings(build, stored, given)
    hide_progress_bars()
    if loads_pipeline(build):
        model = load_pipeline(build, given, dtype)
    else:
        model = build(**{**_accepted_by(build, stored), **given})
    if not is_pipeline(model):
        return model
    check_weights(model, request)
    return Pipeline(model, SampleNoise(request["seed"], dtype))


def _accepted_by(build: Callable[..., Any], stored: Json) -> Json:
    """Drops the settings of a checkpoint's config.json that this release of the class does not take."""
    if not stored:
        return {}
    parameters = inspect.signature(build).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {key: value for key, value in stored.items() if takes_any or key in parameters}
