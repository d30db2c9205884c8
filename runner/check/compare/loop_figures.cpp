#include "compare/loop_figures.h"

#include <fmt/format.h>

#include <cmath>

#include "core/tap_key.h"
#include "core/untrusted_json.h"
#include "os/document.h"

namespace lockstep {
namespace {

Json figure_json(double figure) { return std::isfinite(figure) ? Json(figure) : Json(); }

double figure_at(const Json& json, const char* key) {
  return optional_at<double>(json, key).value_or(kNoFigure);
}

std::string figure_text(double figure, int digits) {
  return std::isfinite(figure) ? fmt::format("{:.{}g}", figure, digits) : "not finite";
}

}  // namespace

std::string StepPlace::label(const std::string& tap) const {
  TapKey key = TapKey::parse(tap);
  if (key.call == call) key.call = 1;
  return fmt::format("{} (step {}{}{})", key.name(), step, branch.empty() ? "" : ", branch ", branch);
}

std::string Approximation::figures_text() const {
  if (relative_error == 0) return "relative error 0, cosine 1, PSNR infinite";
  return fmt::format("relative error {}, cosine {}, PSNR {}{}", figure_text(relative_error, 3),
                     figure_text(cosine, 6), figure_text(psnr, 3), std::isfinite(psnr) ? " dB" : "");
}

Json to_json(const std::vector<StepError>& steps) {
  Json json;
  for (const StepError& each : steps) {
    json.push_back({{"step", each.step},
                    {"input_error", figure_json(each.input_error)},
                    {"result_error", figure_json(each.result_error)},
                    {"noise", figure_json(each.noise)},
                    {"noise_ratio", figure_json(each.noise_ratio)},
                    {"diverged", each.has_diverged},
                    {"missing_taps", each.missing_taps}});
  }
  return json;
}

std::vector<StepError> step_errors_from_json(const Json& json) {
  std::vector<StepError> steps;
  for (const Json& each : json) {
    steps.push_back({integer_in<int64_t>(each.at("step")), figure_at(each, "input_error"),
                     figure_at(each, "result_error"), figure_at(each, "noise"),
                     figure_at(each, "noise_ratio"), each.at("diverged").get<bool>(),
                     integer_in<int64_t>(each.at("missing_taps"))});
  }
  return steps;
}

Json to_json(const std::optional<Approximation>& approximation) {
  if (!approximation) return {};
  const ErrorBudget& budget = approximation->budget;
  Json modules = Json::array();
  for (const auto& [module, error] : approximation->modules)
    modules.push_back({{"module", module}, {"relative_error", figure_json(error)}});
  return {{"budget",
           {{"relative_error", or_null(budget.relative_error)},
            {"cosine", or_null(budget.cosine)},
            {"psnr", or_null(budget.psnr)}}},
          {"relative_error", figure_json(approximation->relative_error)},
          {"cosine", figure_json(approximation->cosine)},
          {"psnr", figure_json(approximation->psnr)},
          {"module_calls", approximation->module_calls},
          {"skipped_calls", approximation->skipped_calls},
          {"modules", modules}};
}

std::optional<Approximation> approximation_from_json(const Json& json) {
  if (json.is_null()) return std::nullopt;
  const Json& budget = json.at("budget");
  Approximation result{{optional_at<double>(budget, "relative_error"), optional_at<double>(budget, "cosine"),
                        optional_at<double>(budget, "psnr")},
                       figure_at(json, "relative_error"),
                       figure_at(json, "cosine"),
                       figure_at(json, "psnr"),
                       integer_in<int64_t>(json.at("module_calls")),
                       integer_in<int64_t>(json.at("skipped_calls"))};
  for (const Json& each : json.at("modules"))
    result.modules.push_back({each.at("module").get<std::string>(), figure_at(each, "relative_error")});
  return result;
}

}  // namespace lockstep
