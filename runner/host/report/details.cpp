#include "report/details.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/error.h"
#include "core/glob.h"
#include "os/file_io.h"
#include "report/heat_map.h"
#include "report/tap_rows.h"
#include "report/trace.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Combinations = std::vector<const CombinationRecord*>;
using Explanations = std::map<std::string, std::string>;

// What is left to spend. docs/reports.md lists these.
struct DetailBudget {
  int64_t combinations;
  int64_t tap_rows;
  int64_t maps;
  // Of the taps that are read for the maps.
  int64_t elements;
};
constexpr DetailBudget kAskedBudget{INT64_MAX, INT64_MAX, INT64_MAX, INT64_MAX};
constexpr DetailBudget kFailureBudget{400, 30'000, 100, 1 << 26};
// Every run pays for this one.
constexpr DetailBudget kPassBudget{100, 8'000, 32, 1 << 19};

// By id. One that is damaged is passed over: `lockstep explain` makes it again.
Explanations read_explanations(const RunResult& night) {
  // A merged run has them in its shards too.
  std::set<fs::path> parts{""};
  for (const CombinationRecord& each : night.record.combinations) {
    if (each.activations) parts.insert(fs::path(*each.activations).parent_path().parent_path());
  }
  Explanations texts;
  for (const fs::path& part : parts) {
    std::error_code ignored;
    for (const auto& file : fs::directory_iterator(night.folder / part / "explanations", ignored)) {
      if (file.path().extension() != ".json" || !file.is_regular_file(ignored)) continue;
      try {
        const Json json = Json::parse(read_file(file.path()), nullptr, false);
        if (const std::string text = text_in(json, "text"); !text.empty())
          texts.try_emplace(text_in(json, "id"), text);
      } catch (const std::system_error&) {
        continue;
      }
    }
  }
  return texts;
}

// The one that speaks for each finding comes before any second of a kind.
Combinations failures_by_interest(const ReportSummary& digest, const Explanations& explanations) {
  Combinations order;
  Combinations others;
  for (const auto* findings : {&digest.newly_failing, &digest.failing, &digest.remarks}) {
    for (const AlikeResults& finding : *findings) {
      if (finding.status() == Status::pass) continue;
      order.push_back(&finding.first());
      others.insert(others.end(), finding.members.begin() + 1, finding.members.end());
    }
  }
  order.insert(order.end(), others.begin(), others.end());
  std::ranges::stable_partition(order, [&](const auto* each) { return explanations.contains(each->id); });
  return order;
}

// Those that creep, and then those that are nearest to their limit.
Combinations passes_by_interest(const ReportSummary& digest) {
  std::set<std::string_view> creeping;
  if (digest.changes) {
    for (const Creep& each : digest.changes->creep) creeping.insert(each.id);
  }
  const RunRecord& record = digest.night.record;
  std::vector<std::pair<double, const CombinationRecord*>> ranked;
  for (const CombinationRecord& each : record.combinations) {
    if (each.verdict.status != Status::pass) continue;
    const std::optional<Tolerance> tolerance = recorded_tolerance(record, each, each.cell.dtype);
    const double share = each.noise_ratio.value_or(0) / (tolerance ? tolerance->factor : 1);
    ranked.emplace_back(creeping.contains(each.id) ? HUGE_VAL : share, &each);
  }
  std::ranges::stable_sort(ranked, std::greater<>(), [](const auto& each) { return each.first; });
  Combinations order;
  order.reserve(ranked.size());
  for (const auto& each : ranked) order.push_back(each.second);
  return order;
}

// The first divergence, or else the tap with the largest error.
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
  DetailReader(const RunResult& night, TextPool& pool) : night_(night), pool_(pool) {}

  void add(const Combinations& wanted, DetailBudget budget) {
    for (const CombinationRecord* each : wanted) {
      if (budget.combinations <= 0 || budget.tap_rows <= 0) return;
      if (!each->activations || details_.contains(each)) continue;
      --budget.combinations;
      details_[each] = read(*each, budget);
    }
  }

  Json finish(const Explanations& explanations) {
    Json all = Json::array();
    const std::vector<CombinationRecord>& combinations = night_.record.combinations;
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
  // The trace that holds the verdict's first divergence comes first.
  Json read(const CombinationRecord& each, DetailBudget& budget) {
    Json detail{{"traces", Json::array()}, {"troubles", Json::array()}};
    for (const bool twin : {true, false}) {
      if (twin && !each.verdict.from_twin) continue;
      try {
        const Trace trace = load_trace(night_.folder, each, {.twin = twin});
        budget.tap_rows -= std::ssize(trace.rows);
        if (!trace.rows.empty()) detail["traces"].push_back(tap_rows_json(night_.record, trace, pool_));
        if (twin == each.verdict.from_twin) add_map(trace, budget, detail);
      } catch (const InputError& error) {
        detail["troubles"].push_back(error.diagnostics().front().message);
      } catch (const std::exception& error) {
        detail["troubles"].push_back(error.what());
      }
    }
    return detail;
  }

  void add_map(const Trace& trace, DetailBudget& budget, Json& detail) const {
    const TapRow* row = row_to_map(trace);
    if (row == nullptr || !row->reference_shape) return;
    const int64_t elements = element_count(*row->reference_shape);
    if (budget.maps <= 0 || elements > budget.elements) {
      detail["mapLeftOut"] = true;
      return;
    }
    const auto& first = trace.combination.verdict.first_divergence;
    const std::optional<ErrorMap> map =
        load_error_map(night_.folder, trace.combination, row->tap, first ? first->sample : row->sample);
    if (!map) return;
    --budget.maps;
    budget.elements -= elements;
    detail["map"] = heat_map_json(*map);
  }

  const RunResult& night_;
  TextPool& pool_;
  std::map<const CombinationRecord*, Json> details_;
};

}  // namespace

Json details_json(const Report& report, const ReportSummary& digest, TextPool& pool) {
  if (report.nights.empty()) return Json::array();
  Combinations asked;
  for (const CombinationRecord& each : digest.night.record.combinations) {
    if (std::ranges::any_of(report.detailed, [&](const auto& glob) { return glob_matches(glob, each.id); }))
      asked.push_back(&each);
  }
  const Explanations explanations = read_explanations(digest.night);
  DetailReader reader(digest.night, pool);
  reader.add(asked, kAskedBudget);
  reader.add(failures_by_interest(digest, explanations), kFailureBudget);
  reader.add(passes_by_interest(digest), kPassBudget);
  return reader.finish(explanations);
}

}  // namespace lockstep
