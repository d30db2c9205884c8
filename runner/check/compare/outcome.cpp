#include "compare/outcome.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string_view>

#include "core/untrusted_json.h"
#include "os/document.h"

namespace lockstep {
namespace {

// In the order of Outcome::End.
constexpr std::array<std::string_view, 5> kEndNames{"finished", "error", "crashed", "timeout", "not_run"};

std::optional<double> optional_number(const Json& json) {
  return json.is_null() ? std::nullopt : std::optional(json.get<double>());
}

// Journals of 0.1.0 have no `cause`. The reason of a Python error names the exception's type.
FailureCause cause_in_old_journal(const std::string& reason) {
  const auto has = [&](const char* text) { return reason.find(text) != std::string::npos; };
  const std::array kTypes{
      "ValueError:", "AssertionError:", "IndexError:", "NotImplementedError:", "RuntimeError:"};
  const bool is_rejection = std::ranges::any_of(kTypes, has) && !has("CUDA") && !has("allocate memory");
  return is_rejection ? FailureCause::rejected_inputs : FailureCause::other;
}

}  // namespace

Outcome Outcome::ended(End end, std::string reason) { return {.end = end, .reason = std::move(reason)}; }

void add_step_and_state(const Divergence& divergence, Json& json) {
  const std::optional<StepPlace>& place = divergence.step;
  json["step"] = place ? Json(place->step) : Json();
  json["branch"] = place && !place->branch.empty() ? Json(place->branch) : Json();
  json["step_call"] = place ? Json(place->call) : Json();
  json["changed_state"] = divergence.is_from_state ? Json(divergence.changed_state) : Json();
}

void read_step_and_state(const Json& json, Divergence& divergence) {
  if (!json.value("step", Json()).is_null()) {
    divergence.step = {integer_in<int64_t>(json.at("step")),
                       optional_at<std::string>(json, "branch").value_or(""),
                       integer_in<int>(json.at("step_call"))};
  }
  divergence.is_from_state = !json.value("changed_state", Json()).is_null();
  if (divergence.is_from_state) json.at("changed_state").get_to(divergence.changed_state);
}

Json to_json(const Basis& basis) {
  return {{"noise", {{"oracle", basis.by_oracle}, {"jitter", basis.by_jitter}}},
          {"flipped", basis.flipped},
          {"warm_up", basis.warm_up},
          {"left_out", basis.left_out}};
}

Basis basis_from_json(const Json& json) {
  if (json.is_null()) return {};
  return {integer_in<int64_t>(json.at("noise").at("oracle")),
          integer_in<int64_t>(json.at("noise").at("jitter")), integer_in<int64_t>(json.at("flipped")),
          json.at("warm_up").get<bool>(), json.at("left_out").get<std::vector<std::string>>()};
}

Json to_json(const Outcome& outcome) {
  Json divergence;
  if (const auto& found = outcome.divergence) {
    divergence = {{"tap", found->tap},
                  {"sample", found->sample},
                  {"ranks", found->ranks},
                  {"noise_ratio", or_null(found->noise_ratio)},
                  {"relative_error", or_null(found->relative_error)},
                  {"detail", found->detail},
                  {"key", found->key},
                  {"largest_error", or_null(found->largest_error)},
                  {"is_rounding", found->is_rounding},
                  {"in_warm_up", found->is_in_warm_up},
                  {"of_parameter", found->is_of_parameter},
                  {"not_finite_tap", found->not_finite_tap},
                  {"mean_error", or_null(found->mean_error)}};
    add_step_and_state(*found, divergence);
  }
  return {{"end", kEndNames.at(static_cast<size_t>(outcome.end))},
          {"reason", outcome.reason},
          {"seconds", outcome.seconds},
          {"compared", outcome.compared},
          {"unaligned", outcome.unaligned},
          {"missing", outcome.missing},
          {"inconclusive", outcome.inconclusive},
          {"divergence", divergence},
          {"noise_ratio", or_null(outcome.noise_ratio)},
          {"untested", outcome.untested},
          {"unmatched_globs", outcome.unmatched_globs},
          {"inferred", outcome.inferred},
          {"python", outcome.python},
          {"cause", name_of(outcome.cause)},
          {"basis", to_json(outcome.basis)},
          {"weights", outcome.weights},
          {"excused", outcome.excused},
          {"steps", to_json(outcome.steps)},
          {"approximate", to_json(outcome.approximation)},
          {"hang", outcome.hang},
          {"cached", outcome.is_cached}};
}

Outcome outcome_from_json(const Json& json) {
  const auto* end = std::ranges::find(kEndNames, json.at("end").get<std::string>());
  if (end == kEndNames.end()) throw std::runtime_error("a run cannot end as " + json.at("end").dump());
  Outcome outcome{.end = static_cast<Outcome::End>(end - kEndNames.begin())};
  json.at("reason").get_to(outcome.reason);
  json.at("seconds").get_to(outcome.seconds);
  outcome.compared = integer_in<int64_t>(json.at("compared"));
  json.at("unaligned").get_to(outcome.unaligned);
  json.at("missing").get_to(outcome.missing);
  json.at("inconclusive").get_to(outcome.inconclusive);
  outcome.noise_ratio = optional_number(json.at("noise_ratio"));
  json.at("untested").get_to(outcome.untested);
  json.at("unmatched_globs").get_to(outcome.unmatched_globs);
  outcome.inferred = json.value("inferred", outcome.inferred);
  outcome.python = json.value("python", Json());
  outcome.is_cached = json.value("cached", false);
  outcome.cause = json.contains("cause") ? parse_failure_cause(json.at("cause").get<std::string>())
                                         : cause_in_old_journal(outcome.reason);
  if (const Json& found = json.at("divergence"); !found.is_null()) {
    outcome.divergence = {found.at("tap").get<std::string>(),
                          integer_in<int64_t>(found.at("sample")),
                          integers_in<int>(found.at("ranks")),
                          optional_number(found.at("noise_ratio")),
                          optional_number(found.at("relative_error")),
                          found.at("detail").get<std::string>(),
                          found.value("key", ""),
                          optional_number(found.value("largest_error", found.at("relative_error"))),
                          found.value("is_rounding", false),
                          found.value("in_warm_up", false)};
    outcome.divergence->is_of_parameter = found.value("of_parameter", false);
    outcome.divergence->not_finite_tap = found.value("not_finite_tap", "");
    outcome.divergence->mean_error = optional_number(found.value("mean_error", Json()));
    read_step_and_state(found, *outcome.divergence);
  }
  outcome.basis = basis_from_json(json.value("basis", Json()));
  outcome.weights = json.value("weights", "");
  outcome.excused = json.value("excused", outcome.excused);
  outcome.steps = step_errors_from_json(json.value("steps", Json()));
  outcome.approximation = approximation_from_json(json.value("approximate", Json()));
  outcome.hang = json.value("hang", Json());
  // 0.1.0 had only the oracle.
  if (!json.contains("basis") && outcome.noise_ratio) outcome.basis.by_oracle = outcome.compared;
  return outcome;
}

}  // namespace lockstep
