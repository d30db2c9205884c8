#include "pyworker/requests.h"

#include <algorithm>

#include "core/untrusted_json.h"
#include "inputs/input_scale.h"
#include "inputs/tensor_maker.h"
#include "inputs/weights.h"
#include "os/document.h"
#include "os/process.h"
#include "pyworker/heartbeat.h"

namespace lockstep {
namespace {

Json backward_json(const BackwardSpec& backward, const Preset& preset) {
  // Masks and positions are no data, and kernels seldom return a gradient for them.
  const auto is_constant = [](const Generator& each) {
    return std::holds_alternative<generator::Mask>(each.source) ||
           std::holds_alternative<generator::Grid>(each.source) ||
           std::holds_alternative<generator::Fill>(each.source);
  };
  Json constants = Json::array();
  for (const InputSpec* input : tensor_inputs(preset.inputs)) {
    if (std::ranges::all_of(std::get<TensorSpec>(input->kind).generators, is_constant))
      constants.push_back(input->name);
  }
  return {{"unreduced", or_null(backward.unreduced)},
          {"inputs", or_null(backward.inputs)},
          {"constants", constants}};
}

}  // namespace

Json build_request(const Case& test_case, const Cell& cell, Precision precision, const std::string& device) {
  const PythonSpec python = test_case.model.python.value_or(PythonSpec());
  const Preset& preset = test_case.presets.at(cell.preset);
  const Numerics& numerics = test_case.numerics;
  const Patch& patch = test_case.patches.at(cell.patch);
  const bool math_attention = numerics.attention == Numerics::Attention::math ||
                              std::ranges::count(patch.built_in, "math_attention") > 0;
  Json request{{"kind", "build"},
               {"device", device},
               {"reference_on_cpu", test_case.reference.on_cpu},
               {"seed", cell.seed},
               {"random_weights", !test_case.model.checkpoint && !test_case.model.own_weights},
               {"own_weights", test_case.model.own_weights},
               {"dtype", name_of(precision.rounded)},
               {"wide", precision.widen ? Json(name_of(widened(precision.rounded))) : Json()},
               {"widen_casts", precision.widen_casts},
               {"numerics",
                {{"threads", numerics.threads},
                 {"tf32", numerics.tf32},
                 {"deterministic", numerics.deterministic},
                 {"nan_fill", preset.stress.nan_fill.value_or(false)},
                 {"math_attention", math_attention}}},
               {"weight_scale", preset.stress.weight_scale.value_or(1)},
               {"input_scale",
                {{"factor", preset.stress.input_scale.value_or(1)}, {"except", unscaled_input_globs()}}},
               {"patches", patch.python},
               {"patch_options", patch.options},
               {"autocast", patch.autocast ? Json(name_of(*patch.autocast)) : Json()},
               {"backward", test_case.backward ? backward_json(*test_case.backward, preset) : Json()},
               {"compile", Json::array()},
               {"config", Json::object()},
               {"stored_config", Json::object()}};
  for (const auto& [key, target] :
       {std::pair{"model", python.model}, std::pair{"setup", python.setup},
        std::pair{"parallelize", python.parallelize}, std::pair{"call", python.call},
        std::pair{"inputs", preset.input_function},
        std::pair{"step", test_case.backward ? test_case.backward->step : ""}}) {
    if (target.find(':') != std::string::npos) request["functions"][key] = target;
  }
  for (const auto& entry : patch.compile) request["compile"].push_back(entry.value);
  for (const auto& [key, entry] : effective_config(test_case.model, Preset()))
    request["stored_config"][key] = entry.value;
  for (const auto& [key, entry] : preset.config) request["config"][key] = entry.value;
  return request;
}

Json mesh_json(const Case& test_case, const Layout& layout) {
  std::vector<Located<Layout>> layouts = test_case.matrix.layouts;
  layouts.push_back(test_case.reference.layout);
  const bool all_single_rank =
      std::ranges::all_of(layouts, [](const auto& each) { return each.value.ranks() == 1; });
  Json mesh = Json::array();
  for (const NamedAxis& axis : test_case.axes_of(layout)) {
    if (all_single_rank || std::ranges::count(test_case.other_axes, axis.name) > 0 ||
        std::ranges::any_of(layouts, [&](const auto& each) { return each.value.degree(axis.name) > 1; }))
      mesh.push_back(Json::array({axis.name, axis.degree}));
  }
  return mesh;
}

Json agree_on_group(RunGroup& group, const WorkerDevice& device, const std::function<int(bool)>& listen) {
  const std::vector<std::string> hosts = group.share(host_name());
  const bool one_host = std::ranges::count(hosts, hosts.front()) == group.size();
  const int port = group.rank() == 0 ? listen(one_host) : 0;
  Heartbeat(group).finish();
  return {{"rank", group.rank()},
          {"hosts", hosts},
          {"address", one_host ? "127.0.0.1" : hosts.front()},
          {"port", std::stoi(group.share(std::to_string(port)).front())},
          {"backend", device.name == "cpu" || device.is_shared ? "gloo" : "nccl"}};
}

void pass_on_tap(TapPiece piece, const Json& message, Channel& channel, TapSink& sink) {
  if (message.value("is_final", false)) {
    sink.add(std::move(piece));
    return;
  }
  const std::optional<Array> other = sink.intervenes() ? sink.substitute(piece) : std::nullopt;
  if (message.value("is_kept", true)) sink.add(std::move(piece));
  if (other) {
    channel.send_tensor(*other);
  } else if (sink.intervenes()) {
    channel.send(Json::object());
  }
}

void read_choices(const Json& reply, ForwardReport& report) {
  reply.at("choices").get_to(report.choices);
  reply.at("flipped").get_to(report.flipped);
  reply.at("tap_before_flip").get_to(report.tap_before_flip);
  reply.at("overflows").get_to(report.overflows);
  reply.at("has_few_scores").get_to(report.has_few_scores);
}

Json samples_json(Range samples) {
  Json indices = Json::array();
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) indices.push_back(sample);
  return indices;
}

Json inputs_json(const InputList& inputs, std::vector<Array>& tensors) {
  Json all = Json::array();
  for (const Input& input : inputs) {
    Json entry{{"name", input.name}};
    if (const auto* tensor = std::get_if<InputTensor>(&input.value)) {
      entry["tensor"] = tensors.size();
      tensors.push_back(tensor->values);
    } else if (const auto* items = std::get_if<InputList>(&input.value)) {
      entry["list"] = inputs_json(*items, tensors);
    } else {
      entry["plain"] = std::get<Json>(input.value);
    }
    all.push_back(std::move(entry));
  }
  return all;
}

std::vector<ListedParameter> parameters_from(const Json& parameters) {
  std::vector<ListedParameter> all;
  for (const Json& each : parameters) {
    all.push_back({each.at("names").get<std::vector<std::string>>(), integers_in<int64_t>(each.at("shape")),
                   each.at("has_gradient").get<bool>(), each.at("has_update").get<bool>(),
                   each.at("was_called").get<bool>(), each.at("is_in_leaf").get<bool>(),
                   each.at("summed_axes").get<std::vector<std::string>>(),
                   integer_in<int>(each.at("averaged_over"))});
  }
  return all;
}

}  // namespace lockstep
