
#include "explain/explanation.h"
#include "explain/hang_table.h"
#include "os/document.h"

namespace lockstep::explain {
namespace {

constexpr int kExplanationSchema = 1;

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json json_of(const AxisErrors& axis) {
  Json wrong = Json::array();
  for (const Range& range : axis.wrong) wrong.push_back(Json::array({range.begin, range.end}));
  return {{"size", axis.size}, {"wrong", wrong}, {"lines_up", text_or_null(axis.lines_up)}};
}

Json json_of(const ErrorLocation& location) {
  Json json{{"axes", Json::array()}};
  for (const AxisErrors& axis : location.axes) {
    if (!axis.axis) continue;
    Json entry{{"axis", *axis.axis}, {"name", text_or_null(std::string(name_of(axis.kind)))}};
    entry.update(json_of(axis));
    json["axes"].push_back(std::move(entry));
  }
  for (const auto& [name, axis] : location.by_name) json[name] = json_of(axis);
  return json;
}

Json json_of(const std::vector<Pattern>& patterns) {
  Json json = Json::array();
  for (const auto& [name, evidence, unexplained] : patterns)
    json.push_back({{"name", name}, {"evidence", evidence}, {"unexplained", or_null(unexplained)}});
  return json;
}

Json json_of(const ReplayResult& replay) {
  Json faulty_modules = Json::array();
  for (const auto& [taps, worst, patterns, caveat, alignment_doubt] : replay.faulty_modules) {
    faulty_modules.push_back({{"taps", taps},
                              {"noise_ratio", worst.figures.noise_ratio},
                              {"relative_error", worst.figures.relative_error},
                              {"patterns", json_of(patterns)},
                              {"doubt", text_or_null(caveat)},
                              {"alignment_doubt", text_or_null(alignment_doubt)}});
  }
  return {{"sources", faulty_modules},
          {"inheritors", replay.inherited},
          {"unreplaced", replay.unreplaced},
          {"passes", replay.passes}};
}

Json json_of(const BisectResult& bisection) {
  return {{"candidates", bisection.candidates},
          {"linears", bisection.linears},
          {"dense", bisection.globs},
          {"persists_at", bisection.persists ? Json(bisection.persists->tap) : Json()}};
}

Json json_of(const ShrinkResult& shrunk) {
  return {{"tap", shrunk.tap},           {"changes", shrunk.changes},
          {"case", shrunk.text},         {"file", nullptr},
          {"controls", shrunk.controls}, {"rejected_by_controls", shrunk.rejected_by_controls}};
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
            {"twin", explanation.uses_twin},
            {"tap", text_or_null(explanation.tap)},
            {"shape", or_null(explanation.shape)},
            {"lines", explanation.lines ? explanation.lines->lines : Json()},
            {"operators", explanation.lines ? explanation.lines->operators : Json()},
            {"where", json_if_any(explanation.where)},
            {"patterns", json_if_any(explanation.patterns)},
            {"replay", json_if_any(explanation.replay)},
            {"bisect", json_if_any(explanation.bisection)},
            {"shrink", json_if_any(explanation.shrunk)},
            {"not_applicable", explanation.not_applicable},
            {"failed", explanation.failed},
            {"launches", explanation.launches},
            {"combinations", explanation.combinations},
            {"text", to_text(explanation)}};
  const std::optional<Divergence>& first = verdict.first_divergence;
  json["changed_state"] = first && first->is_from_state ? Json(first->changed_state) : Json();
  json["hang"] = explanation.combination.hang;
  if (!first && !json["hang"].is_null()) json["lines"] = hang_lines(explanation.combination.hang);
  if (explanation.case_file) json["shrink"]["file"] = explanation.case_file->string();
  return json;
}

}  // namespace lockstep::explain
