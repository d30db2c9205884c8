#include "report/trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "cases/tap_name.h"
#include "compare/stored_taps.h"
#include "core/error.h"
#include "explain/tap_grid.h"
#include "os/document.h"
#include "store/activation_file.h"

namespace lockstep {
namespace {

int severity_of(TapState state) {
  if (state == TapState::diverged) return 2;
  return state == TapState::pass || state == TapState::ignored ? 0 : 1;
}

// Rules other than `calibrated` have no noise ratio, so the relative error breaks ties.
auto sort_key(const TapRow& row) {
  const auto known = [](double figure) { return std::isnan(figure) ? -1 : figure; };
  return std::tuple(severity_of(row.state), known(row.figures.noise_ratio),
                    known(row.figures.relative_error));
}

// In tap order, and by sample within a tap.
std::vector<TapRow> read_rows(const std::filesystem::path& file) {
  try {
    return ActivationReader(file).figures();
  } catch (const std::runtime_error& error) {
    throw InputError({}, error.what());
  }
}

// The figures do not depend on the reference's file, so a trace goes on without it.
std::optional<StepIndex> read_steps(const std::filesystem::path& run_folder,
                                    const CombinationRecord& combination, bool twin) {
  if (combination.steps.empty()) return std::nullopt;
  const std::optional<ComparedFiles> files = find_compared_files(run_folder, combination, twin);
  if (!files) return std::nullopt;
  try {
    const ActivationReader reference(files->reference);
    return StepIndex(RunNotes::from_json(reference.notes()).steps, reference.tap_order());
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

// Suggests only the nearest tap, because a model may have thousands.
std::string tap_hint(const std::string& glob, const std::vector<TapRow>& rows) {
  const auto distance = [&](const TapRow& row) { return edit_distance(glob, row.tap); };
  const auto nearest = std::ranges::min_element(rows, {}, distance);
  return nearest == rows.end() ? "" : fmt::format("; the nearest is '{}'", nearest->tap);
}

void check_selection(const TraceSelection& selection, const std::vector<TapRow>& rows) {
  Diagnostics errors;
  for (const std::string& glob : selection.taps) {
    if (std::ranges::none_of(rows, [&](const TapRow& row) { return glob_matches_tap(glob, row.tap); })) {
      errors.add({}, fmt::format("--taps '{}' matches no tap{}", glob, tap_hint(glob, rows)));
    }
  }
  if (selection.sample && !rows.empty() &&
      std::ranges::count(rows, *selection.sample, &TapRow::sample) == 0) {
    errors.add({}, fmt::format("there is no sample {}; the samples are 0 to {}", *selection.sample,
                               std::ranges::max(rows, {}, &TapRow::sample).sample));
  }
  errors.throw_if_any();
}

bool selects(const TraceSelection& selection, const TapRow& row) {
  if (selection.sample && row.sample != *selection.sample) return false;
  return selection.taps.empty() || std::ranges::any_of(selection.taps, [&](const auto& glob) {
           return glob_matches_tap(glob, row.tap);
         });
}

std::vector<TapRow> worst_of_each_tap(const std::vector<TapRow>& rows, const TraceSelection& selection) {
  std::vector<TapRow> worst;
  std::map<std::string_view, size_t> indices;
  for (const TapRow& row : rows) {
    if (!selects(selection, row)) continue;
    const auto [entry, is_new] = indices.try_emplace(row.tap, worst.size());
    if (is_new) {
      worst.push_back(row);
    } else if (sort_key(row) > sort_key(worst[entry->second])) {
      worst[entry->second] = row;
    }
  }
  return worst;
}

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
  json["noise"] = figures.noise == NoiseMeasure::none ? Json() : Json(name_of(figures.noise));
  add_count("flipped", figures.flipped);
  json["infinite"] = std::move(infinite);
  return json;
}

}  // namespace

Trace load_trace(const std::filesystem::path& run_folder, const CombinationRecord& combination,
                 const TraceSelection& selection) {
  Trace trace{.combination = combination, .selection = selection, .file = combination.activations};
  if (selection.twin) {
    if (!combination.twin) {
      throw InputError({}, fmt::format("{} has no float32 twin; leave --twin out", combination.id));
    }
    trace.file = combination.twin->activations;
  }
  if (!trace.file) return trace;

  const std::vector<TapRow> rows = read_rows(run_folder / *trace.file);
  check_selection(selection, rows);
  trace.rows = worst_of_each_tap(rows, selection);
  const auto first = std::ranges::find(rows, TapState::diverged, &TapRow::state);
  if (first != rows.end()) trace.first_diverged = first->tap;
  trace.steps = read_steps(run_folder, combination, selection.twin);
  return trace;
}

bool is_measured(const TapRow& row) { return row.figures.elements > 0; }

bool has_approximate_median(const TapRow& row) {
  // If nothing differs, the sampled median is exact.
  return row.figures.elements > kExactMedianElements && row.figures.max_difference > 0;
}

std::optional<Shape> worst_position(const TapRow& row) {
  int64_t rest = row.figures.worst_index;
  if (!row.reference_shape || rest < 0 || rest >= element_count(*row.reference_shape)) return std::nullopt;
  Shape position = *row.reference_shape;
  for (size_t axis = position.size(); axis-- > 0;) {
    const int64_t extent = position[axis];
    position[axis] = rest % extent;
    rest /= extent;
  }
  return position;
}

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
