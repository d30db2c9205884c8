#include "judge/reference_sink.h"

#include <fmt/format.h>

#include <map>
#include <set>
#include <stdexcept>

#include <algorithm>
#include <cmath>
#include "compare/measure.h"
#include "core/element.h"
#include "core/tap_key.h"

namespace lockstep {
namespace {

int64_t masked_in(const Array& values) {
  return with_element_type(values.dtype(), [&]<typename T>() {
    return std::ranges::count(values.as<const T>(), -HUGE_VALF,
                              [](T value) { return static_cast<float>(value); });
  });
}

class ReferenceSink final : public PieceSink {
 public:
  ReferenceSink(const Case& test_case, const Cell& cell, Role role, PaddingFinder padding, TapWriter& writer)
      : is_reference_(role == Role::reference),
        is_script_(test_case.model.is_script()),
        ranks_per_forward_(cell.layout.ranks_per_forward()),
        aligner_(aligner_for(test_case, cell)),
        writer_(writer),
        padding_(std::move(padding)) {}

  void add(const std::vector<RankPiece>& pieces) override {
    if (!is_forward(pieces.front().piece.name)) {
      add_gradient(pieces.front().piece);
      return;
    }
    const std::optional<TapPiece> whole = assembled(pieces);
    if (!whole) return;
    const TapPiece& tap = *whole;
    if (shapes_.try_emplace(tap.name, tap.values.shape()).second) order_.push_back(tap.name);
    if (shapes_.at(tap.name) != tap.values.shape()) ragged_.insert(tap.name);
    padding_.add_untrimmed(tap.samples.begin, tap.name, writer_.add_tap(tap).front().values());
    if (is_script_ && tap.values.size() > 1) last_tap_ = tap;
    if (!is_reference_ || !is_output(tap.name)) return;
    unchecked_outputs_.push_back(tap);
    // Only a later sample may show where its padding is.
    if (!padding_.may_find_padding(tap.name)) check_outputs(tap.name);
  }

  void add_warm_up(const std::vector<RankPiece>& pieces) override {
    if (const std::optional<TapPiece> whole = assembled(pieces)) writer_.add_warm_up_tap(*whole);
  }

  BackwardNotes describe_outputs() const override {
    BackwardNotes notes;
    for (const auto& [name, shape] : shapes_) {
      if (!is_output(name)) continue;
      notes.outputs[name] = ragged_.contains(name) ? Shape{-1} : shape;
      if (padding_.found().contains(name)) notes.output_padding[name] = padding_.found().at(name);
    }
    if (notes.outputs.empty() && last_tap_) notes.outputs[last_tap_->name] = last_tap_->values.shape();
    return notes;
  }

  Outcome finish(const RunNotes& notes) override {
    notes_ = notes;
    if (const std::string problem = aligner_ && is_reference_ ? aligner_->check_stated_padding(shapes_) : "";
        !problem.empty())
      throw std::runtime_error(problem);
    while (!unchecked_outputs_.empty()) check_outputs(std::string(unchecked_outputs_.front().name));
    if (is_reference_ && outputs_.empty() && last_tap_) check_output(last_tap_->name, last_tap_->values);
    if (is_reference_ && outputs_.empty()) throw std::runtime_error("it returned no tensor");
    const bool any_varies =
        std::ranges::any_of(outputs_, [](const auto& each) { return each.second.varies; });
    for (const auto& [name, output] : outputs_) {
      // A single number cannot vary, so it does not count as constant.
      if (any_varies || output.elements == 1) continue;
      if (!aligner_ || element_count(shapes_.at(name)) != 1)
        throw UnusableReference(FailureCause::constant, why_constant_is_no_test(name));
      notes_.constant_output = name;
    }
    return Outcome::ended(Outcome::End::finished, "");
  }

  void commit() override {
    ActivationWriter& file = writer_.finish(false);
    PaddingMap padding = padding_.found();
    for (const std::string& name : notes_.backward.order) {
      order_.push_back(name);
      if (const auto found = padding.find(in_phase(Phase::forward, name)); found != padding.end())
        padding.emplace(name, found->second);
    }
    if (!padding.empty()) file.add_padding(to_json(padding));
    file.add_notes(notes_.to_json());
    writer_.commit(order_, {});
  }

 private:
  struct Output {
    int64_t elements = 0;
    double first = 0;
    bool varies = false;
  };

  // A module's gradient is split by sample if it has the shape of the module's result for that many samples.
  // Otherwise it is stored whole, as the first sample's.
  void add_gradient(TapPiece tap) {
    const auto one = shapes_.find(in_phase(Phase::forward, tap.name));
    for (int axis = 0; one != shapes_.end() && axis < std::ssize(one->second); ++axis) {
      Shape batched = one->second;
      batched[axis] *= tap.samples.size();
      if (batched == tap.values.shape()) tap.placement.sample_axis = axis;
    }
    if (!tap.placement.sample_axis) tap.samples.end = tap.samples.begin + 1;
    writer_.add_tap(tap);
  }

  std::optional<TapPiece> assembled(const std::vector<RankPiece>& pieces) const {
    const Aligned aligned =
        aligner_ ? aligner_->as_declared(pieces) : assemble_declared(pieces, ranks_per_forward_);
    const Assembly& assembly = aligned.assembly;
    TapPiece tap = aligned.piece;
    if (assembly.versions.size() != 1) {
      // There is nothing to infer a placement from, so the tap is left out.
      if (aligner_ && (!is_output(tap.name) || is_result_part(tap.name))) return std::nullopt;
      throw std::runtime_error(
          fmt::format("its ranks disagree on '{}': {}", tap.name,
                      assembly.problem.empty() ? "the replicas differ" : assembly.problem));
    }
    tap.values = assembly.versions[0].whole;
    return tap;
  }

  void check_outputs(const std::string& name) {
    for (TapPiece& whole : unchecked_outputs_) {
      if (whole.name != name) continue;
      if (aligner_)
        whole.placement.padded = aligner_->padded_axes_of(whole, whole.values.shape(), padding_.found());
      const SampleView view(whole.values, whole.placement, 1, 0);
      check_output(name, view.real_part(view.values()));
    }
    std::erase_if(unchecked_outputs_, [&](const TapPiece& whole) { return whole.name == name; });
  }

  void check_output(const std::string& name, const Array& values) {
    const Summary summary = summarise(values);
    // A cache may have unused room, a statistic may be undefined, and banned tokens have logits of -inf.
    const bool is_usable =
        summary.not_finite < values.size()
            ? is_result_part(name) || summary.not_finite == 0 || summary.not_finite == masked_in(values)
            : is_result_part(name) && !outputs_.empty();
    if (summary.not_finite > 0 && !is_usable) {
      throw UnusableReference(
          FailureCause::not_finite,
          fmt::format("'{}' has {} values that are NaN or infinite", name, summary.not_finite));
    }
    Output& output = outputs_[name];
    if (values.size() <= summary.not_finite) return;
    if (output.elements == 0) output.first = summary.min;
    output.elements += values.size();
    output.varies = output.varies || summary.min != output.first || summary.max != output.first;
  }

  bool is_reference_;
  bool is_script_;
  // A script may have no output. Its last tap then stands in for one.
  std::optional<TapPiece> last_tap_;
  int ranks_per_forward_;
  std::optional<Aligner> aligner_;
  TapWriter& writer_;
  PaddingFinder padding_;
  std::vector<TapPiece> unchecked_outputs_;
  std::vector<std::string> order_;
  std::map<std::string, Shape> shapes_;
  // The taps whose shape varies with the sample.
  std::set<std::string> ragged_;
  RunNotes notes_;
  std::map<std::string, Output> outputs_;
};

}  // namespace

std::string why_constant_is_no_test(const std::string& output) {
  return fmt::format("'{}' is constant, so agreeing with it would prove nothing", output);
}

std::unique_ptr<PieceSink> make_reference_sink(const Case& test_case, const Cell& cell, Role role,
                                               PaddingFinder padding, TapWriter& writer) {
  return std::make_unique<ReferenceSink>(test_case, cell, role, std::move(padding), writer);
}

}  // namespace lockstep
