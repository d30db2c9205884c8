#include "stress/stress.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "cases/limits.h"
#include "cases/matrix.h"
#include "cases/preset_name.h"
#include "cases/reader.h"
#include "cases/skip_rules.h"
#include "core/format.h"
#include "stress/edges.h"
#include "stress/values.h"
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

// Generates distinct variations of some dims of one preset.
class VariationGenerator {
 public:
  VariationGenerator(const Case& test_case, std::string base, std::vector<VariableDim> variables,
                     int first_draw)
      : case_(&test_case), base_(std::move(base)), variables_(std::move(variables)), next_index_(first_draw) {
    std::vector<Dim> own;
    own.reserve(variables_.size());
    for (const VariableDim& variable : variables_) own.push_back(variable.dim);
    generated_.insert(dims_text(own));
  }

  // Returns nullopt if no attempt gives a new, valid variation.
  std::optional<Variation> next(const std::string& label) {
    constexpr int kAttempts = 40;
    const int index = next_index_++;
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      Variation variation{stress_preset_name(base_, label), base_,
                          draw_at_edges(variables_, {index, attempt, case_->samples, token_splits(*case_)})};
      if (!generated_.insert(dims_text(variation.dims)).second || !is_valid_variation(*case_, variation))
        continue;
      // Buffers for uneven shards are the ones that stay partly unwritten. Without `deterministic`, the fill
      // would change which kernels run.
      if (case_->numerics.deterministic && !case_->presets.at(base_).stress.nan_fill)
        variation.stress["nan_fill"] = true;
      return variation;
    }
    return std::nullopt;
  }

 private:
  const Case* case_;
  std::string base_;
  std::vector<VariableDim> variables_;
  int next_index_;
  std::set<std::string> generated_;
};

// Collects the wanted variations of one case, and the text about them.
class VariationList {
 public:
  VariationList(const Case& test_case, const std::set<std::string>& wanted)
      : case_(test_case), wanted_(wanted) {
    const std::vector<Cell> cells = cells_of(test_case.matrix);
    for (const std::string& preset : test_case.matrix.presets) {
      if (!is_stress_variation(test_case, preset) && std::ranges::count(cells, preset, &Cell::preset) > 0)
        bases_.push_back(preset);
    }
  }

  void add_sizes() {
    std::vector<VariationGenerator> of_dims;
    std::vector<VariationGenerator> of_numbers;
    for (const std::string& base : bases_) {
      const VariableDims dims = find_variable_dims(case_, base);
      const VariableDims numbers = find_variable_numbers(case_, base);
      for (const std::string& note : joined(dims.fixed_notes, numbers.fixed_notes)) leave_alone(base, note);
      if (!dims.dims.empty()) of_dims.emplace_back(case_, base, dims.dims, 0);
      // Each number is a guess. If they varied together, one wrong guess would spoil every variation.
      for (const VariableDim& number : numbers.dims)
        of_numbers.emplace_back(case_, base, std::vector{number}, kUnevenSizeDraw);
    }
    if (of_dims.empty() && of_numbers.empty()) notes_.emplace_back("found no size or length to vary");
    // Beside named dims they have a series of their own, which keeps the meaning of the ids of those.
    add_series(of_dims, "");
    add_series(of_numbers, of_dims.empty() ? "" : kShapesSeries);
  }

  void add_values() {
    for (const std::string& base : bases_) {
      for (const ValueVariation& each : kValueVariations) {
        if (!wanted_.contains(std::string(each.label))) continue;
        if (const std::string note = value_constraint(case_, case_.presets.at(base), each); !note.empty()) {
          leave_alone(base, note);
        } else {
          add({stress_preset_name(base, each.label), base, {}, stress_keys(each)}, describe(each));
        }
      }
    }
  }

  StressedCase finish() const {
    StressedCase stressed{
        variations_.empty() ? case_ : with_variations(case_, variations_), count_,
        fmt::format("{}: {}\n{}", case_.name, counted(count_, "stress variation"), table_.render("  "))};
    for (const std::string& note : notes_) stressed.summary += fmt::format("  {}\n", note);
    return stressed;
  }

 private:
  void add_series(std::vector<VariationGenerator>& generators, std::string_view series) {
    const auto label_of = [&](int number) { return fmt::format("{}{}", series, number); };
    int last = generators.empty() ? 0 : kMaxVariations;
    while (last > 0 && !wanted_.contains(label_of(last))) --last;
    int missing = 0;
    for (int number = 1; number <= last; ++number) {
      const std::optional<Variation> variation =
          generators[(number - 1) % generators.size()].next(label_of(number));
      if (!wanted_.contains(label_of(number))) continue;
      if (variation) add(*variation, dims_text(variation->dims));
      missing += variation ? 0 : 1;
    }
    if (missing > 0 && series.empty())
      notes_.push_back(fmt::format("no new edge case was found for the other {}", missing));
  }

  void add(const Variation& variation, const std::string& description) {
    ++count_;
    // The copy of a case in a run folder has its variations already.
    const bool is_there = case_.presets.contains(variation.name);
    table_.add_row({variation.name, is_there ? "already in the case" : description});
    if (!is_there) variations_.push_back(variation);
  }

  void leave_alone(const std::string& base, const std::string& what) {
    const std::string note =
        fmt::format("left alone{}: {}", base == kDefaultPreset ? "" : " in " + base, what);
    if (std::ranges::count(notes_, note) == 0) notes_.push_back(note);
  }

  const Case& case_;
  const std::set<std::string>& wanted_;
  std::vector<std::string> bases_;
  std::vector<Variation> variations_;
  int count_ = 0;
  Table table_;
  std::vector<std::string> notes_;
};

}  // namespace

std::set<std::string> wanted_variations(int count, const std::vector<std::string>& only) {
  if (count > kMaxVariations)
    throw InputError({}, fmt::format("--stress takes at most {} variations, not {}", kMaxVariations, count));
  std::set<std::string> labels;
  for (int number = 1; number <= count; ++number)
    labels.insert({std::to_string(number), fmt::format("{}{}", kShapesSeries, number)});
  for (const ValueVariation& each : kValueVariations) {
    if (count > 0) labels.emplace(each.label);
  }
  for (const std::string& glob : only) {
    if (const auto label = stress_label_in_id(glob)) labels.insert(*label);
  }
  return labels;
}

StressedCase stress_case(const Case& test_case, const std::set<std::string>& wanted) {
  VariationList list(test_case, wanted);
  list.add_sizes();
  list.add_values();
  StressedCase stressed = list.finish();
  if (stressed.test_case.resolved.size() > limits::kFileBytes) {
    throw InputError({test_case.file.string()}, fmt::format("with {} the case is over the limit of {} MiB",
                                                            counted(stressed.variations, "stress variation"),
                                                            limits::kFileBytes >> 20U));
  }
  return stressed;
}

}  // namespace lockstep
