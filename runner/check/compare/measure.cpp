#include "compare/measure.h"

#include <map>
#include <stdexcept>

#include "compare/median.h"
#include "compare/pass.h"
#include "compare/real_view.h"
#include "compare/scaled_error.h"

namespace lockstep {
namespace {

TensorPart as_one_part(const Array& reference, const Array& variant, const std::optional<Array>& oracle) {
  TensorPart part{reference.shape(), reference, variant, oracle};
  if (reference.size() > 0) part.intervals.push_back({0, reference.size() * reals_per_element(reference)});
  return part;
}

Figures figures_of(PassSums& sums, bool has_oracle, bool with_median) {
  std::map<int64_t, SquaredNorms> split_rows;
  for (const auto& [index, norms] : sums.rows) split_rows[index].add(norms);
  for (const auto& [index, row] : split_rows)
    sums.figures.add_row({row.oracle, row.reference_noise, row.variant_noise});
  Figures figures = sums.figures.result(has_oracle);
  if (!with_median) return figures;
  if (figures.max_difference == 0) {
    figures.median_difference = 0;
  } else if (!sums.differences.empty() || sums.zero_differences > 0) {
    sums.differences.resize(sums.differences.size() + sums.zero_differences);
    figures.median_difference = median_of(sums.differences);
  }
  return figures;
}

}  // namespace

const std::vector<InstructionSet>& instruction_sets() {
  static const std::vector<InstructionSet> available = [] {
    std::vector<InstructionSet> sets{{"plain", scan_plain}};
#ifdef __x86_64__
    // Every CPU with AVX2 also has F16C, which scan_avx2 uses.
    if (__builtin_cpu_supports("avx2")) sets.push_back({"avx2", scan_avx2});
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq"))
      sets.push_back({"avx512", scan_avx512});
#endif
    return sets;
  }();
  return available;
}

Figures measure(const Array& reference, const Array& variant, const std::optional<Array>& oracle,
                const Tolerance& tolerance, const MeasureOptions& options) {
  for (const Array* other : {&variant, oracle ? &*oracle : &reference}) {
    if (other->shape() != reference.shape() || reals_per_element(*other) != reals_per_element(reference)) {
      throw std::logic_error("tensors that are not aligned cannot be measured");
    }
  }
  const TensorPart whole = as_one_part(reference, variant, oracle);
  return measure({reference.shape(), reference.dtype(), variant.dtype(), oracle.has_value(),
                  [&](const Pass& pass) { return run_on_part(whole, pass, options.scan); }},
                 tolerance, options.with_median);
}

Figures measure(const Measured& tensor, const Tolerance& tolerance, bool with_median) {
  const bool exact = tolerance.rule == Rule::bitwise || epsilon_of(tensor.reference) == 0;
  Pass scan{Pass::Kind::scan, tolerance, with_median, exact && tensor.variant == tensor.reference};
  if (exact) scan.tolerance.rtol = scan.tolerance.atol = 0;

  PassSums sums = tensor.run(scan);
  Figures figures = figures_of(sums, tensor.has_oracle, with_median);
  if (scan.compares_bits) {
    figures.mismatched = sums.differing_bits;
    if (figures.worst_index < 0 && figures.mismatched > 0) figures.worst_index = sums.first_differing;
  }
  if (!exact) add_scaled_errors(tensor, std::move(sums.sampled), tolerance, figures);
  if (figures.worst_index > 0 && is_complex(tensor.reference)) figures.worst_index /= 2;
  return figures;
}

Summary summarise(const Array& values) {
  return run_on_part(as_one_part(values, values, std::nullopt), {}).figures.result(false).reference;
}

}  // namespace lockstep
