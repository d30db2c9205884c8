#include <cmath>

#include "os/document.h"
#include "report/trace.h"

namespace lockstep {
namespace {

constexpr int kSchema = 1;

Json side_json(const std::optional<Shape>& shape, const Summary& summary) {
  if (!shape) return {};
  Json json;
  json["shape"] = *shape;
  json["mean_abs"] = summary.mean_abs;
  json["sum"] = summary.sum;
  json["min"] = summary.min;
  json["max"] = summary.max;
  json["not_finite"] = summary.not_finite;
  return json;
}

Json row_json(const Trace& trace, const TapRow& row) {
  const Figures& figures = row.figures;
  Json json;
  Json infinite = Json::array();
  const auto add_figure = [&](const char* key, double figure) {
    // JSON writes a value that is not finite as null, so infinities are also listed by name.
    json[key] = figure;
    if (std::isinf(figure)) infinite.push_back(key);
  };
  const auto add_count = [&](const char* key, int64_t count) {
    json[key] = is_measured(row) ? Json(count) : Json();
  };

  json["tap"] = row.tap;
  json["sample"] = row.sample;
  json["state"] = name_of(row.state);
  json["first_divergence"] = trace.is_first_divergence(row);
  json["note"] = row.note.empty() ? Json() : Json(row.note);
  json["inferred"] = row.inferred.empty() ? Json() : Json(row.inferred);
  json["reference"] = side_json(row.reference_shape, figures.reference);
  json["variant"] = side_json(row.variant_shape, figures.variant);
  add_count("elements", figures.elements);
  add_figure("max_difference", figures.max_difference);
  add_figure("mean_difference", figures.mean_difference);
  add_figure("median_difference", figures.median_difference);
  json["median_is_approximate"] = has_approximate_median(row);
  add_count("mismatched", figures.mismatched);
  json["worst_index"] = or_null(worst_position(row));
  add_count("new_not_finite", figures.new_not_finite);
  add_figure("relative_error", figures.relative_error);
  add_figure("reference_error", figures.reference_error);
  add_figure("noise_ratio", figures.noise_ratio);
  json["infinite"] = std::move(infinite);
  return json;
}

}  // namespace

Json to_json(const Trace& trace) {
  const Json recorded = to_json(RunRecord{.combinations = {trace.combination}}).at("combinations").at(0);
  Json json;
  json["schema"] = kSchema;
  for (const char* key : {"id", "status", "reason", "first_divergence"}) json[key] = recorded.at(key);
  json["twin"] = trace.selection.twin;
  json["activations"] = or_null(trace.file);
  Json& taps = json["taps"] = Json::array();
  for (const TapRow& row : trace.rows) taps.push_back(row_json(trace, row));
  return json;
}

}  // namespace lockstep
