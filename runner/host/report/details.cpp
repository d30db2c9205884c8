#include "report/details.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>

#include "core/error.h"
#include "core/glob.h"
#include "history/baseline.h"
#include "os/file_io.h"
#include "report/heat_map.h"
#include "report/pictures.h"
#include "report/trace.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Combinations = std::vector<const CombinationRecord*>;
using Explanations = std::map<std::string, std::string>;

// The remaining budget. docs/reports.md lists the limits.
struct DetailBudget {
  int64_t combinations;
  int64_t tap_rows;
  int64_t maps;
  // The total size of the taps that are read for heat maps.
  int64_t elements;
  int64_t steps;
  PictureBudget pictures;
};
constexpr DetailBudget kUnlimitedBudget{INT64_MAX, INT64_MAX, INT64_MAX,
                                        INT64_MAX, INT64_MAX, {INT64_MAX, INT64_MAX}};
constexpr DetailBudget kFailureBudget{400, 30'000, 100, 1 << 26, 20'000, {4'000'000, 1 << 30}};
// A user judges a lossy patch by its pictures, even if it passes.
constexpr DetailBudget kApproximateBudget{100, 8'000, 32, 1 << 19, 10'000, {4'000'000, 1 << 30}};
// Small, because even a run with no failures spends it.
constexpr DetailBudget kPassBudget{100, 8'000, 32, 1 << 19, 5'000, {500'000, 1 << 22}};

// Returns the explanations by combination id. Damaged files are skipped; `lockstep explain` can rewrite them.
Explanations read_explanations(const SavedRun& run) {
  // A merged run also has explanations in its shards' folders.
  std::set<fs::path> parts{""};
  for (const CombinationRecord& each : run.record.combinations) {
    if (each.activations) parts.insert(fs::path(*each.activations).parent_path().parent_path());
  }
  Explanations texts;
  for (const fs::path& part : parts) {
    std::error_code ignored;
    for (const auto& file : fs::directory_iterator(run.folder / part / "explanations", ignored)) {
      if (file.path().extension() != ".json" || !file.is_regular_file(ignored)) continue;
      try {
        const Json json = Json::parse(read_file(file.path()), nullptr, false);
        if (const std::string text = string_member(json, "text"); !text.empty())
          texts.try_emplace(string_member(json, "id"), text);
      } catch (const std::system_error&) {
        continue;
      }
    }
  }
  return texts;
}

// Explained combinations first, then the first member of each finding, then the other members.
Combinations failures_by_priority(const ReportSummary& summary, const Explanations& explanations) {
  Combinations order;
  Combinations others;
  for (const auto* findings : {&summary.newly_failing, &summary.failing, &summary.remarks}) {
    for (const ResultGroup& finding : *findings) {
      if (finding.status() == Status::pass) continue;
      order.push_back(&finding.first());
      others.insert(others.end(), finding.members.begin() + 1, finding.members.end());
    }
  }
  order.insert(order.end(), others.begin(), others.end());
  std::ranges::stable_partition(order, [&](const auto* each) { return explanations.contains(each->id); });
  return order;
}

// Passes with a rising noise ratio first, then those nearest to their limit.
Combinations passes_by_priority(const ReportSummary& summary) {
  std::set<std::string_view> rising;
  if (summary.changes) {
    for (const NoiseIncrease& each : summary.changes->rising_noise) rising.insert(each.id);
  }
  const RunRecord& record = summary.run.record;
  std::vector<std::pair<double, const CombinationRecord*>> ranked;
  for (const CombinationRecord& each : record.combinations) {
    if (each.verdict.status != Status::pass) continue;
    const std::optional<Tolerance> tolerance = recorded_tolerance(record, each.case_name, each.cell);
    const double share = each.noise_ratio.value_or(0) / (tolerance ? tolerance->factor : 1);
    ranked.emplace_back(rising.contains(each.id) ? HUGE_VAL : share, &each);
  }
  std::ranges::stable_sort(ranked, std::greater<>(), [](const auto& each) { return each.first; });
  Combinations order;
  order.reserve(ranked.size());
  for (const auto& each : ranked) order.push_back(each.second);
  return order;
}

// Chooses the heat map's tap: the first divergence, or else the tap with the largest error.
const TapRow* row_to_map(const Trace& trace) {
  if (const auto& first = trace.combination.verdict.first_divergence) {
    const auto found = std::ranges::find(trace.rows, first->tap, &TapRow::tap);
    return found == trace.rows.end() ? nullptr : &*found;
  }
  const auto size = [](const TapRow& row) {
    if (row.state != TapState::pass || !is_measured(row)) return std::pair(-1.0, 0.0);
    return std::pair(std::fmax(row.figures.noise_ratio, 0), std::fmax(row.figures.relative_error, 0));
  };
  const auto noisiest = std::ranges::max_element(trace.rows, {}, size);
  return noisiest == trace.rows.end() ? nullptr : &*noisiest;
}

class DetailReader {
 public:
  DetailReader(const SavedRun& run, TextPool& pool) : run_(run), pool_(pool), pictures_(run.folder, pool) {}

  void add(const Combinations& wanted, DetailBudget budget) {
    for (const CombinationRecord* each : wanted) {
      if (budget.combinations <= 0) return;
      if (!each->activations || details_.contains(each)) continue;
      --budget.combinations;
      Json& detail = details_[each] = {{"errors", Json::array()}};
      add_loop(*each, budget, detail);
      noting_errors(detail, [&] {
        if (Json pictures = pictures_.read(*each, budget.pictures); !pictures.is_null())
          detail["pictures"] = std::move(pictures);
      });
      if (budget.tap_rows > 0) add_traces(*each, budget, detail);
    }
  }

  Json finish(const Explanations& explanations) {
    Json all = Json::array();
    const std::vector<CombinationRecord>& combinations = run_.record.combinations;
    for (size_t index = 0; index < combinations.size(); ++index) {
      const CombinationRecord& each = combinations[index];
      if (const auto found = explanations.find(each.id); found != explanations.end())
        details_[&each]["explanation"] = found->second;
      if (const auto found = details_.find(&each); found != details_.end())
        all.push_back(Json::array({index, std::move(found->second)}));
    }
    return all;
  }

 private:
  static void noting_errors(Json& detail, const std::function<void()>& read) {
    std::string message;
    try {
      read();
      return;
    } catch (const InputError& error) {
      message = error.diagnostics().front().message;
    } catch (const std::exception& error) {
      message = error.what();
    }
    Json& errors = detail["errors"];
    if (std::ranges::count(errors.get_ref<Json::array_t&>(), Json(message)) == 0) errors.push_back(message);
  }

  static void add_loop(const CombinationRecord& each, DetailBudget& budget, Json& detail) {
    if (is_judged_by_budget(each)) detail["approximation"] = to_json(each.approximation);
    if (each.steps.empty() || budget.steps <= 0) return;
    budget.steps -= std::ssize(each.steps);
    detail["steps"] = step_rows(each.steps);
  }

  // The trace with the verdict's first divergence comes first.
  void add_traces(const CombinationRecord& each, DetailBudget& budget, Json& detail) {
    detail["traces"] = Json::array();
    for (const bool twin : {true, false}) {
      if (twin && !each.verdict.from_twin) continue;
      noting_errors(detail, [&] {
        const Trace trace = load_trace(run_.folder, each, {.twin = twin});
        budget.tap_rows -= std::ssize(trace.rows);
        if (!trace.rows.empty()) detail["traces"].push_back(tap_rows_json(run_.record, trace, pool_));
        if (twin == each.verdict.from_twin) add_map(trace, budget, detail);
      });
    }
  }

  void add_map(const Trace& trace, DetailBudget& budget, Json& detail) const {
    const TapRow* row = row_to_map(trace);
    if (row == nullptr || !row->reference_shape) return;
    // The pictures show this error better, unless they leave channels out.
    if (is_output(row->tap) && json_member(json_member(detail, "pictures"), "isLatent") == false) {
      detail["mapIsPicture"] = true;
      return;
    }
    const int64_t elements = element_count(*row->reference_shape);
    if (budget.maps <= 0 || elements > budget.elements) {
      detail["mapLeftOut"] = true;
      return;
    }
    const auto& first = trace.combination.verdict.first_divergence;
    const bool twin = trace.combination.verdict.from_twin;
    const std::optional<ComparedFiles> files = find_compared_files(run_.folder, trace.combination, twin);
    if (!files) return;
    const std::optional<TapGrid> grid =
        GridReader(*files).grid(row->tap, first ? first->sample : row->sample);
    if (!grid) return;
    --budget.maps;
    budget.elements -= elements;
    detail["map"] = heat_map_json(*grid, first ? first->label() : trace.label(row->tap), twin);
  }

  const SavedRun& run_;
  TextPool& pool_;
  PictureReader pictures_;
  std::map<const CombinationRecord*, Json> details_;
};

}  // namespace

Json details_json(const Report& report, const ReportSummary& summary, TextPool& pool) {
  if (report.runs.empty()) return Json::array();
  Combinations requested;
  for (const CombinationRecord& each : summary.run.record.combinations) {
    if (any_glob_matches(report.detailed, each.id)) requested.push_back(&each);
  }
  const Explanations explanations = read_explanations(summary.run);
  DetailReader reader(summary.run, pool);
  reader.add(requested, kUnlimitedBudget);
  reader.add(failures_by_priority(summary, explanations), kFailureBudget);
  const Combinations passes = passes_by_priority(summary);
  Combinations approximate = passes;
  std::erase_if(approximate, [](const auto* each) { return !is_judged_by_budget(*each); });
  reader.add(approximate, kApproximateBudget);
  reader.add(passes, kPassBudget);
  return reader.finish(explanations);
}

}  // namespace lockstep
