#include "compare/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>

#include "cases/tap_name.h"
#include "compare/measure.h"
#include "core/tap_key.h"

namespace lockstep {
namespace {

std::optional<double> if_finite(double figure) {
  return std::isfinite(figure) ? std::optional(figure) : std::nullopt;
}

bool have_same_shape(const Array& a, const Array& b) {
  return a.shape() == b.shape() && is_complex(a.dtype()) == is_complex(b.dtype());
}

std::string describe(const Array& array) {
  return fmt::format("{} {}", name_of(array.dtype()), to_string(array.shape()));
}

bool is_worse(const Finding& a, const Finding& b) {
  if ((a.state == TapState::diverged) != (b.state == TapState::diverged))
    return a.state == TapState::diverged;
  return a.figures.relative_error > b.figures.relative_error;
}

// One sample of one tap with the reference and the oracle, without padding.
struct SampleCheck {
  const TapPiece& piece;
  int64_t sample;
  Array reference;
  std::optional<Array> oracle;
  Tolerance tolerance;

  SampleView view(const Array& whole) const {
    return {whole, piece.placement, piece.samples.size(), sample - piece.samples.begin};
  }
  Array real_part(const Array& whole) const {
    const SampleView own = view(whole);
    return own.real_part(own.values());
  }
  Finding test(const Array& variant) const { return apply_rule(reference, variant, oracle, tolerance); }
};

Finding worst_version(const SampleCheck& check, const Assembly& assembly) {
  Finding worst = check.test(check.real_part(assembly.versions.front().whole));
  if (assembly.versions.size() == 1) return worst;
  for (size_t k = 1; k < assembly.versions.size(); ++k) {
    Finding other = check.test(check.real_part(assembly.versions[k].whole));
    if (is_worse(other, worst)) worst = std::move(other);
  }
  worst.note += worst.note.empty() ? "its replicas differ" : ", and its replicas differ";
  return worst;
}

// The reference's values, with the variant's in `region`.
Array mix_into_reference(const SampleCheck& check, const Version& version, const Region& region) {
  Shape shape;
  for (const auto& ranges : region) shape.push_back(total_size(ranges));
  const Array ones(DType::uint8, shape);
  std::ranges::fill(ones.as<uint8_t>(), 1);
  Array marks = Array::zeros(DType::uint8, version.whole.shape());
  put(ones, region, marks);

  const Array chosen = check.real_part(marks);
  const Array variant = check.real_part(version.whole);
  const Array reference = check.reference.cast(variant.dtype());
  const Array mixed(variant.dtype(), variant.shape());
  const size_t size = size_of(variant.dtype());
  const std::span<const uint8_t> from_variant = chosen.as<const uint8_t>();
  const std::byte* ours = reference.bytes().data();
  const std::byte* theirs = variant.bytes().data();
  std::byte* target = mixed.bytes().data();
  for (size_t i = 0; i < from_variant.size(); ++i) {
    std::memcpy(target + (i * size), (from_variant[i] != 0 ? theirs : ours) + (i * size), size);
  }
  return mixed;
}

// The ranks whose own piece is enough to fail the tap; or, if it takes several, all that have a part in it.
std::vector<int> ranks_at_fault(const SampleCheck& check, const Assembly& assembly) {
  std::set<int> alone;
  std::set<int> together;
  for (const Version& version : assembly.versions) {
    if (check.test(check.real_part(version.whole)).state != TapState::diverged) continue;
    for (const auto& [rank, region] : version.holders) {
      together.insert(rank);
      if (check.test(mix_into_reference(check, version, region)).state == TapState::diverged)
        alone.insert(rank);
    }
  }
  const std::set<int>& ranks = alone.empty() ? together : alone;
  return {ranks.begin(), ranks.end()};
}

std::vector<int> all_holders(const Assembly& assembly) {
  std::set<int> ranks;
  for (const Version& version : assembly.versions) {
    for (const RankRegion& holder : version.holders) ranks.insert(holder.rank);
  }
  return {ranks.begin(), ranks.end()};
}

}  // namespace

Comparison::Comparison(Options options, StoredTaps& reference, StoredTaps* oracle)
    : options_(std::move(options)), reference_(reference), oracle_(oracle) {
  for (const std::string& tap : reference.order()) place_of(tap);
}

size_t Comparison::place_of(const std::string& tap) {
  const auto [entry, is_new] = places_.try_emplace(tap, order_.size());
  if (is_new) order_.push_back(tap);
  return entry->second;
}

bool Comparison::is_ignored(const std::string& tap) const {
  return std::ranges::any_of(options_.check.ignore,
                             [&](const auto& glob) { return glob_matches_tap(glob, tap); });
}

JudgedRows Comparison::assess(const TapPiece& piece, const Assembly& assembly) {
  JudgedRows judged{.are_mapped = !assembly.versions.empty(),
                    .is_inferred = assembly.is_inferred,
                    .is_partial_sum = assembly.is_partial_sum};
  const size_t place = place_of(piece.name);
  // Finding the ranks at fault is slow, and only the first divergence needs it.
  bool may_be_first = !is_ignored(piece.name);
  for (int64_t sample = piece.samples.begin; sample < piece.samples.end; ++sample) {
    may_be_first = may_be_first && (diverged_.empty() || Key{place, sample} < diverged_.begin()->first);
    std::vector<int> ranks = all_holders(assembly);
    TapRow& row =
        judged.rows.emplace_back(compare_sample(piece, assembly, sample, may_be_first ? &ranks : nullptr));
    judged.are_mapped = judged.are_mapped && row.state != TapState::unaligned;
    if (is_ignored(piece.name)) row.state = TapState::ignored;
    may_be_first = may_be_first && row.state != TapState::diverged;
    judged.ranks.push_back(row.state == TapState::diverged ? std::move(ranks) : std::vector<int>());
  }
  return judged;
}

void Comparison::enter(const JudgedRows& judged) {
  for (size_t i = 0; i < judged.rows.size(); ++i) {
    const TapRow& row = judged.rows[i];
    const Key key{place_of(row.tap), row.sample};
    if (!rows_.emplace(key, row).second) throw std::logic_error(fmt::format("tap '{}' came twice", row.tap));
    if (judged.is_inferred) inferred_.insert(key);
    if (judged.is_partial_sum) partial_sums_.insert(key);
    if (row.state == TapState::diverged) diverged_.emplace(key, judged.ranks.at(i));
  }
}

bool Comparison::has_diverged(const std::string& tap, Range samples) const {
  const size_t place = places_.at(tap);
  return diverged_.lower_bound({place, samples.begin}) != diverged_.lower_bound({place, samples.end});
}

Comparison::Fit Comparison::fit(const TapPiece& piece, const Assembly& assembly) const {
  // Even where the reference is too noisy for a verdict, an error this small identifies the right placement.
  const double near =
      8 * std::max(epsilon_of(options_.dtype), epsilon_of(options_.variant_dtype.value_or(options_.dtype)));
  Fit fit{true};
  for (int64_t sample = piece.samples.begin; sample < piece.samples.end; ++sample) {
    const TapRow row = compare_sample(piece, assembly, sample, nullptr);
    const double error = if_finite(row.figures.relative_error).value_or(std::numeric_limits<float>::max());
    fit.agrees &= row.state == TapState::pass || (row.state == TapState::inconclusive && error < near);
    fit.error += error;
  }
  return fit;
}

TapRow Comparison::compare_sample(const TapPiece& piece, const Assembly& assembly, int64_t sample,
                                  std::vector<int>* at_fault) const {
  const std::optional<Array> reference = reference_.tap(sample, piece.name);
  TapRow row{piece.name, sample, reference ? TapState::unaligned : TapState::missing};
  row.inferred = assembly.inferred;
  if (reference) row.reference_shape = reference->shape();
  if (assembly.versions.empty()) {
    if (reference) row.figures.reference = summarise(*reference);
    row.variant_shape = piece.values.shape();
    row.note = assembly.problem;
    return row;
  }

  SampleCheck check{piece, sample};
  const SampleView view = check.view(assembly.versions.front().whole);
  row.variant_shape = view.values().shape();
  if (!reference || !have_same_shape(*reference, view.values())) {
    row.figures.variant = summarise(view.real_part(view.values()));
    if (!reference) {
      row.note = "the reference has no such tap";
      return row;
    }
    row.figures.reference = summarise(*reference);
    row.note =
        fmt::format("it is {} where the reference is {}", describe(view.values()), describe(*reference));
    if (is_output(piece.name)) row.state = TapState::diverged;
    return row;
  }

  check.reference = view.real_part(*reference);
  check.tolerance = tolerance_for(options_.check, options_.dtype,
                                  options_.variant_dtype.value_or(options_.dtype), reference->dtype());
  const std::optional<Array> oracle = oracle_ == nullptr ? std::nullopt : oracle_->tap(sample, piece.name);
  if (oracle && have_same_shape(*reference, *oracle)) check.oracle = view.real_part(*oracle);

  const Finding worst = worst_version(check, assembly);
  row.state = worst.state;
  row.figures = worst.figures;
  row.note = worst.note;
  if (row.figures.worst_index >= 0) row.figures.worst_index = view.padded_index(row.figures.worst_index);
  if (row.state == TapState::diverged && at_fault != nullptr) *at_fault = ranks_at_fault(check, assembly);
  return row;
}

void Comparison::dismiss_doubtful_divergences() {
  std::set<std::string_view> called_differently;
  for (const auto& [key, row] : rows_) {
    // Some probes are taken in the reference alone.
    if (options_.calls_may_differ && row.state == TapState::missing && !is_output(row.tap) &&
        !is_probe(row.tap))
      called_differently.insert(module_of(order_[key.first]));
  }
  // From the last to the first, so that it is known whether a tap of known placement fails later.
  bool is_confirmed = false;
  for (auto next = diverged_.end(); next != diverged_.begin();) {
    TapRow& row = rows_.at((--next)->first);
    const bool is_other_call = called_differently.contains(module_of(row.tap));
    is_confirmed = is_confirmed || (!inferred_.contains(next->first) && !is_other_call);
    if (is_confirmed && !is_other_call) continue;
    row.state = TapState::unaligned;
    row.note = is_other_call
                   ? "it differs, but the two sides do not call this module alike"
                   : "it differs under the inferred placement, but no later tap of known placement does";
    next = diverged_.erase(next);
  }
}

std::optional<Divergence> Comparison::first_divergence() const {
  if (diverged_.empty()) return std::nullopt;
  const auto& [key, ranks] = *diverged_.begin();
  const TapRow& row = rows_.at(key);
  std::string detail = row.note;
  // A sum that was never reduced is a valid placement, so the error shows only in the next module.
  const auto before = key.first == 0 ? rows_.end() : rows_.find({key.first - 1, key.second});
  if (before != rows_.end() && partial_sums_.contains(before->first))
    detail +=
        fmt::format(", just after {}, which agrees only when summed over the ranks", before->second.tap);
  return Divergence{
      row.tap, row.sample, ranks, if_finite(row.figures.noise_ratio), if_finite(row.figures.relative_error),
      detail};
}

void Comparison::add_missing_rows() {
  for (size_t place = 0; place < reference_.order().size(); ++place) {
    const std::string& tap = order_[place];
    for (int64_t sample = 0; sample < options_.samples; ++sample) {
      if (rows_.contains({place, sample})) continue;
      const std::optional<Array> reference = reference_.tap(sample, tap);
      if (!reference) continue;
      TapRow row{tap, sample, is_ignored(tap) ? TapState::ignored : TapState::missing, reference->shape()};
      row.figures.reference = summarise(*reference);
      row.note = "only the reference has this tap";
      rows_.emplace(Key{place, sample}, std::move(row));
    }
  }
}

void Comparison::ignore_compiled_taps() {
  for (auto& [key, row] : rows_) {
    if (row.state != TapState::missing || !is_inside_compiled(options_.compiled, row.tap)) continue;
    row.state = TapState::ignored;
    row.note = "it lies inside a compiled region";
  }
}

void Comparison::count_taps(Outcome& outcome) const {
  std::vector<std::set<TapState>> states(order_.size());
  for (const auto& [key, row] : rows_) {
    const bool compared = row.state == TapState::pass || row.state == TapState::diverged;
    if (compared && states[key.first].empty() && inferred_.contains(key))
      outcome.inferred[row.inferred].push_back(row.tap);
    states[key.first].insert(row.state);
    if (compared && std::isfinite(row.figures.noise_ratio)) {
      outcome.noise_ratio = std::max(outcome.noise_ratio.value_or(0), row.figures.noise_ratio);
    }
  }
  for (size_t place = 0; place < order_.size(); ++place) {
    const std::string& tap = order_[place];
    const std::set<TapState>& seen = states[place];
    // A tap is compared once a sample diverges, or else only if every sample passed.
    if (seen.contains(TapState::ignored)) {
      if (is_output(tap)) outcome.untested = fmt::format("check.ignore leaves '{}' uncompared", tap);
    } else if (seen.contains(TapState::diverged) || seen == std::set{TapState::pass}) {
      ++outcome.compared;
    } else if (seen.contains(TapState::unaligned)) {
      outcome.unaligned.push_back(tap);
    } else if (seen.contains(TapState::missing) || seen.empty()) {
      outcome.missing.push_back(tap);
    } else {
      outcome.inconclusive.push_back(tap);
    }
  }
}

Outcome Comparison::finish() {
  add_missing_rows();
  dismiss_doubtful_divergences();
  ignore_compiled_taps();
  Outcome outcome = Outcome::ended(Outcome::End::finished, "");
  outcome.divergence = first_divergence();
  count_taps(outcome);
  if (std::ranges::none_of(order_, is_output)) outcome.untested = "the model returned no tensor";
  for (const auto* globs : {&options_.tap_globs, &options_.check.ignore}) {
    for (const std::string& glob : *globs) {
      if (std::ranges::none_of(order_, [&](const auto& tap) { return glob_matches_tap(glob, tap); })) {
        outcome.unmatched_globs.push_back(glob);
      }
    }
  }
  return outcome;
}

std::vector<TapRow> Comparison::rows() const {
  std::vector<TapRow> rows;
  rows.reserve(rows_.size());
  for (const auto& [key, row] : rows_) rows.push_back(row);
  return rows;
}

}  // namespace lockstep
