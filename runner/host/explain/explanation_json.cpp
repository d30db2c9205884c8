#include <cmath>

#include "explain/explanation.h"
#include "os/document.h"

namespace lockstep::explain {
namespace {

constexpr int kExplanationSchema = 1;

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
Json finite_or_null(double figure) { return std::isfinite(figure) ? Json(figure) : Json(); }

Json json_of(const std::vector<Extent>& extents) {
  Json json = Json::object();
  for (const Extent& extent : extents) {
    Json wrong = Json::array();
    for (const Range& range : extent.wrong) wrong.push_back(Json::array({range.begin, range.end}));
    json[extent.noun + "s"] = {
        {"size", extent.size}, {"wrong", wrong}, {"lines_up", text_or_null(extent.lines_up)}};
  }
  return json;
}

Json json_of(const std::vector<Pattern>& patterns) {
  Json json = Json::array();
  for (const auto& [name, evidence, unexplained] : patterns)
    json.push_back({{"name", name}, {"evidence", evidence}, {"unexplained", or_null(unexplained)}});
  return json;
}

Json json_of(const Replayed& replay) {
  Json sources = Json::array();
  for (const auto& [taps, worst, patterns, doubt] : replay.sources) {
    sources.push_back({{"taps", taps},
                       {"noise_ratio", finite_or_null(worst.figures.noise_ratio)},
                       {"relative_error", finite_or_null(worst.figures.relative_error)},
                       {"patterns", json_of(patterns)},
                       {"doubt", text_or_null(doubt)}});
  }
  return {{"sources", sources},
          {"inheritors", replay.inheritors},
          {"unreplaced", replay.unreplaced},
          {"passes", replay.passes}};
}

Json json_of(const Bisection& bisection) {
  return {{"candidates", bisection.candidates},
          {"linears", bisection.linears},
          {"dense", bisection.globs},
          {"persists_at", bisection.persists ? Json(bisection.persists->tap) : Json()}};
}

Json json_of(const Shrinking& shrinking) {
  return {
      {"tap", shrinking.tap}, {"changes", shrinking.changes}, {"case", shrinking.text}, {"file", nullptr}};
}

template <typename Result>
Json json_if_any(const std::optional<Result>& result) {
  return result ? json_of(*result) : Json();
}

}  // namespace

Json to_json(const Explanation& explanation) {
  const Verdict& verdict = explanation.combination.verdict;
  Json json{{"schema", kExplanationSchema},
            {"id", explanation.combination.id},
            {"status", name_of(verdict.status)},
            {"reason", text_or_null(verdict.reason)},
            {"kind", text_or_null(verdict.kind)},
            {"twin", explanation.of_twin},
            {"tap", text_or_null(explanation.tap)},
            {"shape", or_null(explanation.shape)},
            {"where", json_if_any(explanation.where)},
            {"patterns", json_if_any(explanation.patterns)},
            {"replay", json_if_any(explanation.replay)},
            {"bisect", json_if_any(explanation.bisection)},
            {"shrink", json_if_any(explanation.shrinking)},
            {"not_applicable", explanation.not_applicable},
            {"failed", explanation.failed},
            {"launches", explanation.launches},
            {"combinations", explanation.combinations},
            {"text", to_text(explanation)}};
  if (explanation.case_file) json["shrink"]["file"] = explanation.case_file->string();
  return json;
}

}  // namespace lockstep::explain
