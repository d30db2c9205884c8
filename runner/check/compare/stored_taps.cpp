#include "compare/stored_taps.h"

#include <fmt/format.h>

#include <algorithm>

#include "compare/step_index.h"
#include "core/tap_key.h"

namespace lockstep {
namespace {

void add_keys(const std::string& call, const Json& node, const std::string& path, bool has_key,
              std::map<std::string, std::string>& keys) {
  if (node.is_string() && has_key) keys[call + node.get<std::string>()] = path;
  if (!node.is_structured()) return;
  for (const auto& [key, child] : node.items())
    add_keys(call, child, fmt::format("{}{}{}", path, path.empty() ? "" : ".", key),
             has_key || node.is_object(), keys);
}

}  // namespace

std::map<std::string, std::string> RunNotes::keys() const {
  std::map<std::string, std::string> keys;
  for (const auto& [call, node] : structure.items()) add_keys(call, node, "", false, keys);
  return keys;
}

Json ScriptNotes::to_json() const {
  return {{"models", models},
          {"own_taps", own_taps},
          {"results", results},
          {"compiled", compiled},
          {"inputs", inputs}};
}

ScriptNotes ScriptNotes::from_json(const Json& json) {
  ScriptNotes notes;
  notes.models = json.value("models", Json());
  json.at("own_taps").get_to(notes.own_taps);
  json.at("results").get_to(notes.results);
  json.at("compiled").get_to(notes.compiled);
  notes.inputs = json.value("inputs", Json());
  return notes;
}

Json RunNotes::to_json() const {
  return {{"script", script ? script->to_json() : Json()},
          {"structure", structure},
          {"warm_up", has_warm_up},
          {"oracle_departs", oracle_departs},
          {"choices", choices},
          {"constant_output", constant_output},
          {"backward",
           {{"outputs", backward.outputs},
            {"output_padding", lockstep::to_json(backward.output_padding)},
            {"sums_samples", backward.sums_samples},
            {"parameters", backward.parameters},
            {"trained", backward.trained}}},
          {"weights", weights},
          {"steps", steps},
          {"overwrites_steps", overwrites_steps},
          {"imports_parallelize", imports_parallelize}};
}

RunNotes RunNotes::from_json(const Json& json) {
  if (json.is_null()) return {};
  RunNotes notes{.has_warm_up = json.at("warm_up").get<bool>()};
  notes.structure = json.at("structure");
  json.at("oracle_departs").get_to(notes.oracle_departs);
  json.at("choices").get_to(notes.choices);
  if (const Json script = json.value("script", Json()); !script.is_null())
    notes.script = ScriptNotes::from_json(script);
  notes.constant_output = json.value("constant_output", "");
  notes.steps = json.value("steps", Json());
  notes.overwrites_steps = json.value("overwrites_steps", false);
  notes.imports_parallelize = json.value("imports_parallelize", true);
  notes.weights = json.value("weights", Json());
  if (const Json backward = json.value("backward", Json()); !backward.is_null()) {
    backward.at("outputs").get_to(notes.backward.outputs);
    notes.backward.output_padding = padding_from_json(backward.at("output_padding"));
    backward.at("sums_samples").get_to(notes.backward.sums_samples);
    backward.at("parameters").get_to(notes.backward.parameters);
    backward.at("trained").get_to(notes.backward.trained);
  }
  return notes;
}

const PaddingMap& StoredTaps::padding() const {
  static const PaddingMap none;
  return none;
}

const RunNotes& StoredTaps::notes() const {
  static const RunNotes none;
  return none;
}

void MemoryTaps::put(int64_t sample, const std::string& name, Array values) {
  if (!values_.contains(name)) order_.push_back(name);
  values_[name][sample] = std::move(values);
}

std::optional<Array> MemoryTaps::tap(int64_t sample, const std::string& name) {
  const auto found = values_.find(name);
  if (found == values_.end() || !found->second.contains(sample)) return std::nullopt;
  return found->second.at(sample);
}

WarmUpTaps::WarmUpTaps(StoredTaps& run) : run_(run) {
  notes_.structure = run.notes().structure;
  notes_.steps = run.notes().steps;
  notes_.overwrites_steps = run.notes().overwrites_steps;
  const StepIndex steps(notes_.steps, run.order());
  std::ranges::copy_if(run.order(), std::back_inserter(outputs_),
                       [&](const std::string& tap) { return is_output(tap) || steps.is_input(tap); });
}

}  // namespace lockstep
