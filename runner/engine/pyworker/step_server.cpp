#include "pyworker/step_server.h"

#include <array>

#include "core/glob.h"
#include "core/untrusted_json.h"

namespace lockstep {

Json StepServer::request(const ForwardOptions& forward) const {
  if (!steps_) return {};
  const StepOptions& options = forward.steps;
  // In the order of StepOptions::Mode.
  constexpr std::array kModes{"free", "same_call", "nearest"};
  Json keep = Json::array();
  for (const Range& range : steps_->keep) keep.push_back(Json::array({range.begin, range.end}));
  return {{"mode", kModes.at(static_cast<size_t>(options.mode))},
          {"reference", options.reference},
          {"keep", keep},
          {"overwrites", options.overwrites},
          {"takes_substitutes", forward.taps != nullptr && forward.taps->substitutes_step_inputs()},
          {"is_warm_up", options.is_warm_up}};
}

bool StepServer::serve(const Json& message, Channel& channel, const StepOptions& options) const {
  const Json& kind = message.at("kind");
  if (kind != "is_step" && kind != "step_input") return false;
  const auto name = [&](const char* key) {
    return renamed_tap(renames_, message.at(key).get<std::string>());
  };
  if (kind == "is_step") {
    const std::string& glob = steps_.value().module;
    channel.send({{"wanted", glob_matches(glob, name("name")) || glob_matches(glob, name("alias"))}});
    return true;
  }
  const std::optional<StepOptions::Input> input =
      options.input(integer_in<int64_t>(message.at("sample")), name("name"));
  channel.send(input ? Json{{"limit", input->limit}} : Json::object());
  if (input) channel.send_tensor(input->values);
  return true;
}

void StepServer::read_reply(const Json& reply, ForwardReport& report) const {
  report.module_calls = reply.value("module_calls", int64_t{0});
  report.step_drift = reply.value("step_drift", 0.0);
  const Json steps = reply.value("steps", Json());
  if (steps.is_null()) return;
  const auto renamed_keys = [&](const Json& by_name) {
    Json result = Json::object();
    for (const auto& [name, value] : by_name.items()) result[renamed_tap(renames_, name)] = value;
    return result;
  };
  const auto rename = [&](Json& name) { name = renamed_tap(renames_, name.get<std::string>()); };
  report.steps = steps;
  report.steps["inputs"] = renamed_keys(steps.at("inputs"));
  for (Json& module : report.steps["inputs"]) rename(module);
  for (Json& call : report.steps["calls"]) rename(call["tap"]);
  for (Json& counts : report.steps["counts"]) counts = renamed_keys(counts);
}

}  // namespace lockstep
