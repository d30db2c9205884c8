#include "stress/stress.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "cases/limits.h"
#include "cases/matrix.h"
#include "cases/preset_name.h"
#include "cases/skip_rules.h"
#include "core/format.h"
#include "stress/edges.h"
#include "stress/variation.h"
#include "terminal/table.h"

namespace lockstep {
namespace {

// Formats "image 15, text 8 [1, 5]". Lengths are omitted if no sample is padded.
std::string dims_text(const std::vector<Dim>& dims) {
  std::vector<std::string> parts;
  parts.reserve(dims.size());
  for (const Dim& dim : dims) {
    const bool is_full = std::ranges::count(dim.lengths, dim.size) == std::ssize(dim.lengths);
    parts.push_back(fmt::format("{} {}{}", dim.name, dim.size,
                                is_full ? "" : fmt::format(" [{}]", fmt::join(dim.lengths, ", "))));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

// Generates distinct variations of one preset.
class VariationGenerator {
 public:
  VariationGenerator(const Case& test_case, const std::string& base)
      : case_(&test_case), base_(base), variables_(find_variable_dims(test_case, base)) {
    std::vector<Dim> own;
    own.reserve(variables_.dims.size());
    for (const VariableDim& variable : variables_.dims) own.push_back(variable.dim);
    generated_.insert(dims_text(own));
  }

  const std::string& base() const { return base_; }
  const VariableDims& variables() const { return variables_; }

  // Returns nullopt if no attempt gives a new, valid variation.
  std::optional<Variation> next(int number) {
    constexpr int kAttempts = 40;
    const int index = next_index_++;
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      Variation variation{
          stress_preset_name(base_, number), base_,
          draw_at_edges(variables_.dims, {index, attempt, case_->samples, token_splits(*case_)})};
      if (generated_.insert(dims_text(variation.dims)).second && is_valid_variation(*case_, variation))
        return variation;
    }
    return std::nullopt;
  }

 private:
  const Case* case_;
  std::string base_;
  VariableDims variables_;
  int next_index_ = 0;
  std::set<std::string> generated_;
};

// Returns a generator for each preset that has a cell and a variable dim. Adds to `notes` what can't be
// varied.
std::vector<VariationGenerator> generators_of(const Case& test_case, std::vector<std::string>& notes) {
  const std::vector<Cell> cells = cells_of(test_case.matrix);
  std::vector<VariationGenerator> generators;
  for (const std::string& preset : test_case.matrix.presets) {
    if (is_stress_variation(test_case, preset) || std::ranges::count(cells, preset, &Cell::preset) == 0)
      continue;
    VariationGenerator generator(test_case, preset);
    for (const std::string& note : generator.variables().fixed_notes)
      notes.push_back(fmt::format("left alone{}: {}", preset == kDefaultPreset ? "" : " in " + preset, note));
    if (!generator.variables().dims.empty()) generators.push_back(std::move(generator));
  }
  return generators;
}

}  // namespace

std::set<int> wanted_variations(int count, const std::vector<std::string>& only) {
  if (count > kMaxVariations)
    throw InputError({}, fmt::format("--stress takes at most {} variations, not {}", kMaxVariations, count));
  std::set<int> numbers;
  for (int number = 1; number <= count; ++number) numbers.insert(number);
  for (const std::string& glob : only) {
    if (const auto number = stress_number_in_id(glob)) numbers.insert(*number);
  }
  return numbers;
}

StressedCase stress_case(const Case& test_case, const std::set<int>& wanted) {
  std::vector<std::string> notes;
  std::vector<VariationGenerator> generators = generators_of(test_case, notes);
  std::vector<Variation> variations;
  Table table;
  int count = 0;
  const int last = wanted.empty() || generators.empty() ? 0 : *wanted.rbegin();
  for (int number = 1; number <= last; ++number) {
    VariationGenerator& generator = generators[(number - 1) % generators.size()];
    std::optional<Variation> variation = generator.next(number);
    if (!variation || !wanted.contains(number)) continue;
    ++count;
    // The copy of a case in a run folder has its variations already.
    const bool is_there = test_case.presets.contains(variation->name);
    table.add_row({variation->name, is_there ? "already in the case" : dims_text(variation->dims)});
    if (!is_there) variations.push_back(std::move(*variation));
  }
  if (!generators.empty() && count < std::ssize(wanted))
    notes.push_back(fmt::format("no new edge case was found for the other {}", std::ssize(wanted) - count));

  StressedCase stressed{
      variations.empty() ? test_case : with_variations(test_case, variations), count,
      fmt::format("{}: {}\n{}", test_case.name, counted(count, "stress variation"), table.render("  "))};
  for (const std::string& note : notes) stressed.summary += fmt::format("  {}\n", note);
  if (stressed.test_case.resolved.size() > limits::kFileBytes) {
    throw InputError({test_case.file.string()},
                     fmt::format("with {} the case is over the limit of {} MiB",
                                 counted(count, "stress variation"), limits::kFileBytes >> 20U));
  }
  return stressed;
}

}  // namespace lockstep
