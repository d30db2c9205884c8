#include "unit/alignment_fixture.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <random>

#include "align/tap_matcher.h"
#include "unit/arrays.h"

namespace lockstep::alignment_test {
namespace {

// The noise depends only on the value and on `side`, so replicas stay identical and zeros stay zero.
Array with_rounding_noise(const Array& exact, DType dtype, double side) {
  std::vector<double> values = numbers_in(exact);
  for (double& value : values) value *= 1 + (epsilon_of(dtype) / 2 * std::sin(value * side * 1e4));
  return array_of(values, dtype, exact.shape());
}

class InMemoryTaps final : public StoredTaps {
 public:
  const std::vector<std::string>& order() const override { return names; }
  std::optional<Array> tap(int64_t sample, const std::string& name) override {
    return values.contains(name) ? std::optional(values.at(name).at(sample)) : std::nullopt;
  }
  const PaddingMap& padding() const override { return finder.found(); }

  std::vector<std::string> names;
  std::map<std::string, std::vector<Array>> values;
  PaddingFinder finder;
};

void record_reference(const Scenario& scenario, DType dtype, InMemoryTaps& reference, InMemoryTaps& oracle) {
  for (const Tap& tap : scenario.taps) {
    if (tap.reference.empty()) continue;
    reference.names.push_back(tap.name);
    oracle.names.push_back(tap.name);
    oracle.values[tap.name] = tap.reference;
    for (const Array& exact : tap.reference)
      reference.values[tap.name].push_back(with_rounding_noise(exact, dtype, 1));
    if (tap.unpadded.empty() || !scenario.reference_runs_unpadded) continue;
    const int64_t sample =
        PaddingFinder::samples_to_trim(*scenario.padded, std::ssize(tap.reference)).front();
    reference.finder.add_trimmed(*scenario.padded, sample, tap.name,
                                 with_rounding_noise(tap.unpadded[sample], dtype, 2));
    reference.finder.add_untrimmed(sample, tap.name, reference.values[tap.name][sample]);
  }
}

std::vector<RankPiece> pieces_of_forward(const Tap& tap, const Layout& layout, int64_t batch, int forward,
                                         DType dtype) {
  const Range samples = split_range(batch, layout.batch_shards(), forward);
  Placement placement;
  for (const NamedAxis& axis : layout.axes())
    placement.spreads.push_back(tap.declared.contains(axis.name) ? tap.declared.at(axis.name) : Spread());
  std::vector<RankPiece> pieces;
  for (int i = 0; i < layout.ranks_per_forward(); ++i) {
    const int rank = (forward * layout.ranks_per_forward()) + i;
    if (tap.is_stage_result) placement.stage = layout.index_along("pp", rank);
    if (tap.pieces.at(rank).shape() == Array().shape()) continue;
    pieces.push_back(
        {rank, {tap.name, samples, placement, with_rounding_noise(tap.pieces.at(rank), dtype, 3)}});
  }
  return pieces;
}

Decision decision_for(const std::string& tap, const std::vector<TapRow>& rows) {
  Decision decision = Decision::agrees;
  for (const TapRow& row : rows) {
    if (row.tap != tap || row.state == TapState::pass) continue;
    if (row.state == TapState::diverged) return Decision::diverges;
    decision = Decision::not_compared;
  }
  return decision;
}

class EnteringSink final : public TapMatcher::Sink {
 public:
  EnteringSink(Comparison& comparison, Decisions& decisions)
      : comparison_(comparison), decisions_(decisions) {}

  void add_by_position(const std::vector<RankPiece>& /*pieces*/, const Aligned& aligned,
                       JudgedRows rows) override {
    comparison_.enter(rows);
    const int64_t count = aligned.piece.samples.size();
    for (int64_t i = 0; rows.are_mapped && i < count; ++i) {
      const SampleView view(aligned.assembly.versions.front().whole, aligned.piece.placement, count, i);
      decisions_.assembled[aligned.piece.name].push_back(view.real_part(view.values()));
    }
  }

  void add_by_value(MatchedTap tap) override {
    comparison_.enter(tap.rows);
    for (const TapPiece& sample : tap.samples)
      decisions_.assembled[sample.name].push_back(
          SampleView(sample.values, sample.placement, 1, 0).real_part(sample.values));
  }

 private:
  Comparison& comparison_;
  Decisions& decisions_;
};

}  // namespace

Decisions decide(const Scenario& scenario, DType dtype) {
  InMemoryTaps reference;
  InMemoryTaps oracle;
  record_reference(scenario, dtype, reference, oracle);
  const int64_t samples = std::ssize(scenario.taps.front().reference);
  Comparison comparison({.dtype = dtype, .samples = samples, .calls_may_differ = true, .matches_calls = true},
                        reference, &oracle);
  const Aligner aligner({{.dtype = dtype, .batch = samples, .trim = scenario.trim, .layout = scenario.layout},
                         samples,
                         scenario.padded ? std::vector{*scenario.padded} : std::vector<Dim>(),
                         scenario.stated});

  Decisions decisions;
  EnteringSink sink(comparison, decisions);
  TapMatcher matcher(aligner, reference, comparison, sink, {}, scenario.budget_bytes);
  for (const Tap& tap : scenario.taps) {
    for (int forward = 0; !tap.pieces.empty() && forward < scenario.layout.batch_shards(); ++forward)
      matcher.add(pieces_of_forward(tap, scenario.layout, samples, forward, dtype));
  }
  matcher.flush();
  const Outcome outcome = comparison.finish();
  const std::optional<Divergence>& first = outcome.divergence;
  decisions.detail = first ? first->detail : "";
  for (const auto& [description, taps] : outcome.inferred) {
    for (const std::string& tap : taps) decisions.inferred[tap] = description;
  }
  decisions.first_divergence =
      first ? fmt::format("{} sample {} ranks {}", first->tap, first->sample, first->ranks) : "none";
  for (const Tap& tap : scenario.taps) decisions.taps[tap.name] = decision_for(tap.name, comparison.rows());
  return decisions;
}

Array AlignmentTest::random(const Shape& shape) {
  std::mt19937 engine(++seed_);
  const Array values(DType::float64, shape);
  for (double& value : values.as<double>()) value = (static_cast<double>(engine()) * 0x1p-31) - 1;
  return values;
}

Pieces AlignmentTest::partial_sums(const Array& sum, int count) {
  std::vector<double> rest = numbers_in(sum);
  Pieces terms;
  for (int remaining = count; remaining > 1; --remaining) {
    const std::span<double> term = terms.emplace_back(random(sum.shape())).as<double>();
    for (size_t i = 0; i < rest.size(); ++i) {
      term[i] = (rest[i] / remaining) + (term[i] / 4);
      rest[i] -= term[i];
    }
  }
  terms.push_back(array_of(rest, DType::float64, sum.shape()));
  return terms;
}

Array AlignmentTest::slightly_wrong(const Array& values) {
  std::vector<double> scaled = numbers_in(values);
  for (double& value : scaled) value *= 1 + (GetParam() == DType::float32 ? 1e-5 : 0.1);
  return array_of(scaled, DType::float64, values.shape());
}

Tap& AlignmentTest::add(const std::string& name, const Array& batch, Pieces pieces) {
  return scenario.taps.emplace_back(Tap{name, split(batch, 0, static_cast<int>(samples)), std::move(pieces)});
}

void AlignmentTest::add_replicated(const std::string& name, bool is_correct) {
  const Array batch = random({samples, 8, 16});
  const Pieces forwards =
      split(is_correct ? batch : slightly_wrong(batch), 0, scenario.layout.batch_shards());
  add(name, batch, for_each_piece(forwards, [&](const Array& each) {
        return replicate(each, scenario.layout.ranks_per_forward());
      }));
}

Array AlignmentTest::add_padded(const std::string& name, bool on_left, int64_t before, int64_t after) {
  const Dim& dim = *scenario.padded;
  Tap& tap = scenario.taps.emplace_back(Tap{name});
  std::vector<Array> batch;
  for (int64_t sample = 0; sample < samples; ++sample) {
    const int64_t length = dim.length(sample);
    const Array unpadded = tap.unpadded.emplace_back(random({1, before + length + after, 16}));
    const int64_t gap = before + (on_left ? 0 : length);
    const Pieces halves = split_sizes(unpadded, 1, {gap, before + length + after - gap});
    const auto padded_to = [&](int64_t size) {
      return concat({halves[0], random({1, size - length, 16}), halves[1]}, 1);
    };
    tap.reference.push_back(padded_to(dim.size));
    batch.push_back(padded_to(scenario.trim ? std::ranges::max(dim.lengths) : dim.size));
  }
  return concat(batch, 0);
}

void AlignmentTest::expect_all_agree() {
  if (scenario.taps.back().name != "output") add_replicated("output");
  Decisions found = decisions();
  EXPECT_EQ(found.first_divergence, "none");
  for (const Tap& tap : scenario.taps) {
    if (tap.reference.empty()) continue;
    SCOPED_TRACE(tap.name);
    EXPECT_EQ(found.taps.at(tap.name), Decision::agrees);
    const std::vector<Array>& expected = tap.unpadded.empty() ? tap.reference : tap.unpadded;
    const std::vector<Array>& assembled = found.assembled[tap.name];
    ASSERT_EQ(assembled.size(), expected.size());
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_EQ(assembled[i].shape(), expected[i].shape());
      const auto is_near = [](double a, double b) { return std::fabs(a - b) <= 4 * epsilon_of(GetParam()); };
      EXPECT_TRUE(std::ranges::equal(numbers_in(assembled[i]), numbers_in(expected[i]), is_near))
          << "sample " << i;
    }
  }
}

std::string AlignmentTest::first_divergence() {
  if (scenario.taps.back().name != "output") add_replicated("output", false);
  return decisions().first_divergence;
}

Array filled(const Shape& shape, double value) {
  return array_of(std::vector<double>(element_count(shape), value), DType::float64, shape);
}

Array concat(const std::vector<Array>& parts, int axis) {
  Shape shape = parts.front().shape();
  shape[axis] = 0;
  for (const Array& part : parts) shape[axis] += part.shape()[axis];
  Array whole(DType::float64, shape);
  Region region = whole_region(shape);
  int64_t start = 0;
  for (const Array& part : parts) {
    region[axis] = {{start, start + part.shape()[axis]}};
    if (part.size() > 0) put(part, region, whole);
    start += part.shape()[axis];
  }
  return whole;
}

Pieces replicate(const Array& values, int count) { return Pieces(count, values); }

Pieces split(const Array& values, int axis, int count) {
  return split_joint(values, axis, {values.shape()[axis]}, count);
}

Pieces split_sizes(const Array& values, int axis, const std::vector<int64_t>& sizes) {
  Pieces pieces;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    pieces.push_back(values.take(axis, {{start, start + size}}));
    start += size;
  }
  return pieces;
}

Pieces split_joint(const Array& values, int axis, const std::vector<int64_t>& segments, int count) {
  Pieces pieces(count);
  for (int rank = 0; rank < count; ++rank)
    pieces[rank] = values.take(axis, split_segments(segments, count, rank));
  return pieces;
}

}  // namespace lockstep::alignment_test
