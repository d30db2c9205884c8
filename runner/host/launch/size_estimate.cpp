#include "launch/size_estimate.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "core/format.h"
#include "core/tap_key.h"
#include "plan/check_case.h"
#include "results/storage_quota.h"
#include "store/activation_index.h"

namespace lockstep {
namespace {

int64_t metric_bytes(int64_t tensors) {
  constexpr int64_t kEmptyFile = 4096;
  constexpr int64_t kRow = 640;
  return kEmptyFile + (kRow * tensors);
}

// Assumes float32.
SizeEstimate estimate_for(const Case& test_case, const std::string& preset) {
  if (test_case.model.python) return {.metrics = metric_bytes(0)};
  const Blueprint blueprint = blueprint_of(test_case, test_case.presets.at(preset));
  const TapSelection::Kind taps = test_case.taps.kind;
  const int64_t elements =
      taps == TapSelection::Kind::blocks ? blueprint.block_tap_elements : blueprint.tap_elements;
  const int64_t bytes = test_case.samples * elements * static_cast<int64_t>(sizeof(float));
  // A model has about as many modules as weights.
  const int64_t rows =
      taps == TapSelection::Kind::all ? test_case.samples * std::ssize(blueprint.weights) : 0;
  return {taps == TapSelection::Kind::globs ? SizeEstimate::Source::bound : SizeEstimate::Source::estimate,
          bytes, bytes, metric_bytes(rows)};
}

}  // namespace

SizeEstimate SizeEstimate::scaled(DType from, DType to) const {
  const auto scale = [&](int64_t bytes) {
    return bytes * static_cast<int64_t>(size_of(to)) / static_cast<int64_t>(size_of(from));
  };
  return {source, scale(tensors), scale(window), metrics};
}

DType stored_dtype(const Run& run) {
  return run.role == Role::oracle ? widened(run.cell.dtype) : run.cell.dtype;
}

std::vector<SizeEstimate> estimate_sizes(const Plan& plan) {
  std::map<std::pair<size_t, std::string>, SizeEstimate> by_preset;
  std::vector<SizeEstimate> sizes;
  sizes.reserve(plan.runs.size());
  for (const Run& run : plan.runs) {
    const auto [entry, is_new] = by_preset.try_emplace({run.case_index, run.cell.preset});
    if (is_new) entry->second = estimate_for(plan.case_of(run), run.cell.preset);
    sizes.push_back(entry->second.scaled(DType::float32, stored_dtype(run)));
  }
  return sizes;
}

SizeEstimate measure_size(const std::filesystem::path& file) {
  const ActivationIndex index = index_of(file);
  SizeEstimate size{.source = SizeEstimate::Source::measured,
                    .metrics = metric_bytes(std::ssize(index.entries))};
  std::map<std::string, int64_t> by_tap;
  int64_t largest = 0;
  for (const auto& [key, entry] : index.entries) {
    const int64_t bytes = static_cast<int64_t>(entry.digest.bytes()) + kTensorOverhead;
    size.tensors += bytes;
    if (key.kind != TensorKey::Kind::tap) continue;
    if (is_output(key.name)) size.window += bytes;
    largest = std::max(largest, by_tap[key.name] += bytes);
  }
  size.window = std::min(size.tensors, size.window + (((2 * kTapsAround) + 1) * largest));
  return size;
}

MinimumStorage minimum_storage(const Plan& plan) {
  const std::vector<SizeEstimate> sizes = estimate_sizes(plan);
  const auto bytes = [&](const std::optional<size_t>& run) {
    return run && sizes[*run].source == SizeEstimate::Source::estimate ? sizes[*run].tensors : 0;
  };
  MinimumStorage need;
  for (size_t index = 0; index < plan.runs.size(); ++index) {
    const Run& run = plan.runs[index];
    if (run.role == Role::jitter) continue;
    if (plan.case_of(run).store == Store::all) {
      need.kept += bytes(index);
    } else {
      need.working = std::max(need.working, bytes(run.reference) + bytes(run.oracle));
    }
  }
  return need;
}

std::optional<int64_t> parse_byte_size(std::string_view text) {
  double number = 0;
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), number, std::chars_format::fixed);
  if (error != std::errc()) return std::nullopt;
  std::string unit = to_lower(text.substr(end - text.data()));
  if (unit.starts_with(' ')) unit.erase(0, 1);
  if (unit.ends_with('b')) unit.pop_back();
  if (!unit.empty()) {
    const size_t power = std::string_view("kmgtp").find(unit.front());
    const bool is_binary = unit.substr(1) == "i";
    if (power == std::string_view::npos || (unit.size() > 1 && !is_binary)) return std::nullopt;
    number *= std::pow(is_binary ? 1024 : 1000, power + 1);
  }
  if (!std::isfinite(number) || number < 1 || number >= static_cast<double>(kNoLimit)) return std::nullopt;
  return std::llround(number);
}

}  // namespace lockstep
