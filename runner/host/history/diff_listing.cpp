// Formats the results of `lockstep diff` as text and as JSON.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "core/format.h"
#include "history/diff.h"
#include "results/status_text.h"
#include "terminal/table.h"

namespace lockstep {
namespace {

// In the order of TensorDiff::State, and of Rule.
constexpr std::array<std::string_view, 8> kDiffStates{"identical", "close",    "differs",      "only_in_a",
                                                      "only_in_b", "not_kept", "inconclusive", "unreadable"};
constexpr std::array<std::string_view, 3> kDiffRules{"calibrated", "allclose", "bitwise"};

struct DiffCounts {
  std::array<int64_t, kDiffStates.size()> counts{};
  int64_t elements = 0;
  int64_t padded = 0;
  int64_t files_not_compared = 0;

  int64_t of(TensorDiff::State state) const { return counts.at(static_cast<size_t>(state)); }
  bool has_gaps() const {
    const auto uncompared = std::span(counts).subspan(static_cast<size_t>(TensorDiff::State::only_in_a));
    return files_not_compared > 0 || std::ranges::max(uncompared) > 0;
  }
};

DiffCounts count_states(std::span<const FileDiff> files) {
  DiffCounts tally;
  for (const FileDiff& file : files) {
    if (!file.problem.empty()) ++tally.files_not_compared;
    for (const TensorDiff& each : file.tensors) {
      ++tally.counts.at(static_cast<size_t>(each.state));
      tally.padded += each.padded;
      if (each.state <= TensorDiff::State::differs) tally.elements += each.figures.elements;
    }
  }
  return tally;
}

std::string tensor_label(const TensorKey& key) {
  return key.kind == TensorKey::Kind::rank_piece ? fmt::format("{} on rank {}", key.name, key.rank)
                                                 : key.name;
}

std::string diff_figure(double value) { return std::isnan(value) ? "-" : fmt::format("{:.1e}", value); }

// Lists up to `limit` tensors in each state other than `identical` and `close`.
std::string file_text(const FileDiff& file, int64_t limit, const Style& style) {
  if (!file.problem.empty())
    return status_text(style, Status::error, "not compared") + ": " + file.problem + "\n";
  Table table({Align::left, Align::right, Align::right, Align::right});
  table.add_row({style.dim("tensor"), style.dim(file.has_samples ? "sample" : ""), style.dim("max diff"),
                 style.dim("relative"), style.dim("state")});
  DiffCounts seen;
  int64_t listed = 0;
  int64_t unlisted = 0;
  for (const TensorDiff& each : file.tensors) {
    if (each.state < TensorDiff::State::differs) continue;
    const auto state = static_cast<size_t>(each.state);
    ++(++seen.counts.at(state) > limit ? unlisted : listed);
    if (seen.counts.at(state) > limit) continue;
    const Status colour = each.state == TensorDiff::State::differs ? Status::diverged : Status::error;
    table.add_row({tensor_label(each.key), file.has_samples ? std::to_string(each.key.sample) : "",
                   diff_figure(each.figures.max_difference), diff_figure(each.figures.relative_error),
                   status_text(style, colour, kDiffStates.at(state)), each.note});
  }
  std::string inputs =
      file.inputs.empty() ? "" : fmt::format("The inputs differ: {}\n", fmt::join(file.inputs, ", "));
  if (listed == 0) return inputs;
  if (unlisted > 0) table.add_line(style.dim(fmt::format("and {} more, which --json lists", unlisted)));
  return table.render() + inputs;
}

Json counts_json(const DiffCounts& tally) {
  Json json;
  for (size_t state = 0; state < kDiffStates.size(); ++state)
    json[std::string(kDiffStates.at(state))] = tally.counts.at(state);
  return json;
}

Json tensor_json(const TensorDiff& diff, bool has_samples) {
  const bool is_measured = !std::isnan(diff.figures.max_difference);
  Json json;
  json["name"] = diff.key.name;
  json["sample"] = has_samples ? Json(diff.key.sample) : Json();
  json["rank"] = diff.key.kind == TensorKey::Kind::rank_piece ? Json(diff.key.rank) : Json();
  json["state"] = kDiffStates.at(static_cast<size_t>(diff.state));
  json["note"] = diff.note.empty() ? Json() : Json(diff.note);
  json["elements"] = is_measured ? Json(diff.figures.elements) : Json();
  json["mismatched"] = is_measured ? Json(diff.figures.mismatched) : Json();
  // A figure that is not finite is written as null.
  json["max_difference"] = diff.figures.max_difference;
  json["relative_error"] = diff.figures.relative_error;
  json["noise_ratio"] = diff.figures.noise_ratio;
  return json;
}

}  // namespace

int exit_code_for(const std::vector<FileDiff>& files) {
  const DiffCounts tally = count_states(files);
  if (tally.has_gaps()) return 3;
  if (tally.of(TensorDiff::State::differs) > 0) return 1;
  return tally.elements > 0 ? 0 : 3;
}

std::string to_text(const std::vector<FileDiff>& files, Rule rule, const Style& style) {
  std::string text;
  for (const FileDiff& file : files) {
    const std::string listing = file_text(file, files.size() == 1 ? 20 : 2, style);
    if (!listing.empty()) text += (file.id.empty() ? "" : style.bold(file.id) + "\n") + listing + "\n";
  }
  const DiffCounts tally = count_states(files);
  std::vector<std::string> parts;
  for (size_t state = 0; state < kDiffStates.size(); ++state) {
    if (tally.counts.at(state) > 0)
      parts.push_back(fmt::format("{} {}", tally.counts.at(state), kDiffStates.at(state)));
  }
  if (tally.padded > 0) parts.push_back(counted(tally.padded, "padded element") + " left out");
  if (tally.files_not_compared > 0)
    parts.push_back(counted(tally.files_not_compared, "file") + " not compared");
  if (tally.elements == 0 && tally.of(TensorDiff::State::differs) == 0)
    parts.emplace_back("nothing was compared");
  return text +
         fmt::format("Under {}: {}\n", kDiffRules.at(static_cast<size_t>(rule)), fmt::join(parts, ", "));
}

Json to_json(const std::vector<FileDiff>& files, Rule rule) {
  Json json;
  json["schema"] = 1;
  json["rule"] = kDiffRules.at(static_cast<size_t>(rule));
  json["counts"] = counts_json(count_states(files));
  json["padded_elements"] = count_states(files).padded;
  Json& entries = json["files"] = Json::array();
  for (const FileDiff& file : files) {
    Json& entry = entries.emplace_back();
    entry["id"] = file.id.empty() ? Json() : Json(file.id);
    entry["problem"] = file.problem.empty() ? Json() : Json(file.problem);
    entry["inputs_differ"] = file.inputs;
    entry["counts"] = counts_json(count_states({&file, 1}));
    Json& tensors = entry["tensors"] = Json::array();
    for (const TensorDiff& each : file.tensors) {
      if (each.state != TensorDiff::State::identical) tensors.push_back(tensor_json(each, file.has_samples));
    }
  }
  return json;
}

}  // namespace lockstep
