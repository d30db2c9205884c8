#include "compare/pass.h"

namespace lockstep {
namespace {

template <typename T>
void append_all(std::vector<T>& to, const std::vector<T>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

template <typename T>
void add_each(std::vector<T>& to, const std::vector<T>& terms) {
  to.resize(std::max(to.size(), terms.size()));
  for (size_t i = 0; i < terms.size(); ++i) {
    if constexpr (std::is_class_v<T>) {
      to[i].add(terms[i]);
    } else {
      to[i] += terms[i];
    }
  }
}

}  // namespace

void PassSums::add(const PassSums& other) {
  figures.add(other.figures);
  append_all(differences, other.differences);
  zero_differences += other.zero_differences;
  append_all(sampled, other.sampled);
  differing_bits += other.differing_bits;
  first_differing = std::min(first_differing, other.first_differing);
  append_all(rows, other.rows);
  unscaled.add(other.unscaled);
  add_each(by_cluster, other.by_cluster);
  add_each(columns, other.columns);
  octave_mask |= other.octave_mask;
  add_each(octaves, other.octaves);
  largest_noise = std::max(largest_noise, other.largest_noise);
  largest_error = std::max(largest_error, other.largest_error);
}

PassSums run_on_part(const TensorPart& part, const Pass& pass, Scan scan) {
  if (scan == nullptr) scan = instruction_sets().back().scan;
  if (pass.kind == Pass::Kind::scan) return run_scan(part, pass, scan);
  if (scan == scan_avx512) return run_scaled_pass(part, pass, kScaledAvx512);
  return run_scaled_pass(part, pass, scan == scan_avx2 ? kScaledAvx2 : kScaledPlain);
}

}  // namespace lockstep
