#include "rank/script_checks.h"

#include <fmt/format.h>

#include <algorithm>

#include "cases/command.h"
#include "cases/patch_precision.h"
#include "compare/measure.h"
#include "compare/weight_digests.h"
#include "core/suggestions.h"
#include "script/script_rank.h"
#include "taps/tap_exchange.h"

namespace lockstep {
namespace {

std::vector<std::string> names_that_differ(const Json& before, const Json& now) {
  std::vector<std::string> names;
  if (before.is_null() || now.is_null()) return names;
  for (const DigestDifference& each : compare_digests(before, {now}).differing) names.push_back(each.name);
  return names;
}

}  // namespace

void check_script_dtype(const Execution& execution, const ForwardReport& report) {
  const Model& model = execution.model;
  const DType rounded = computes_in(model.test_case->patches.at(model.cell.patch), model.cell.dtype);
  const DType expected = model.precision.widen ? widened(model.cell.dtype) : rounded;
  const Json& counts = report.script.at("dtypes");
  const DType dtype = dtype_of_taps(counts);
  // The script may cast only one of its models.
  if (counts.empty() || (expected == DType::float32 ? !is_half(dtype) : counts.contains(name_of(expected))))
    return;
  const std::string_view found = name_of(dtype);
  throw std::runtime_error(
      has_placeholder(model.test_case->model.python.value().command, "dtype")
          ? fmt::format("the script computes in {}, although its {{dtype}} is {}", found, name_of(expected))
          : fmt::format("the script computes in {0}, but matrix.dtype is {1}; set it to {0}", found,
                        name_of(expected)));
}

Repetition repeat_reference(const Execution& execution, const std::optional<Divergence>& first) {
  const Model& model = execution.reference;
  if (model.cell.layout.ranks() > 1) return {};
  const std::shared_ptr<StoredTaps> stored = execution.recording.open(execution.run().reference);
  std::string tap;
  for (const std::string& each : stored->order()) tap = is_output(each) ? each : tap;
  if (first && is_forward(first->tap)) tap = first->tap;
  double error = 0;
  ForwardReport report;
  const auto run = [&] {
    TapExchange taps(
        execution.alone(), 1, {TapSelection::Kind::globs, {tap}}, [&](const std::vector<AnnouncedTap>& all) {
          const AnnouncedTap::Piece& piece = all.front().pieces.front();
          const std::optional<Array> before = piece.label.name == tap ? stored->tap(0, tap) : std::nullopt;
          if (!before) return;
          error = before->shape() == piece.values.shape()
                      ? measure(*before, piece.values, std::nullopt, {}).relative_error
                      : HUGE_VAL;
        });
    taps.rename(model.test_case->model.rename_taps);
    ForwardOptions options{&taps};
    options.choices = {{"action", "list"}};
    report = model.forward(*model.load(execution.alone()), 0, {0, 1}, options);
  };
  if (try_on_all_ranks(execution.alone(), run)) return {};

  const RunNotes& notes = stored->notes();
  const auto weights =
      names_that_differ(notes.weights, renamed_digests(model.test_case->model.rename_taps, report.weights));
  const auto inputs = names_that_differ(notes.script.value().inputs, report.script.at("inputs"));
  // A kernel that is not deterministic moves a tap by far less than random numbers do.
  const double large = std::max(tolerance_for({}, model.cell.dtype, model.cell.dtype).inconclusive_above / 10,
                                first ? first->relative_error.value_or(0) / 10 : 0);
  std::string what = error > large ? fmt::format("values in '{}'", tap) : "";
  if (!inputs.empty()) what = fmt::format("first inputs ({})", first_few(inputs));
  if (!weights.empty()) what = fmt::format("weights ({})", first_few(weights));
  return {what.empty()
              ? ""
              : fmt::format("the script isn't seeded: two runs of the reference have other {}", what),
          !report.choices.empty()};
}

std::set<std::string> axes_with_other_work(RunGroup& group, const Layout& layout, const ForwardReport& own) {
  const std::vector<std::string> hashes = group.share(std::to_string(own.values));
  std::set<std::string> axes;
  for (const NamedAxis& axis : layout.axes()) {
    for (int rank = 0; rank < group.size(); ++rank) {
      if (layout.index_along(axis.name, rank) > 0 && hashes[rank] != hashes[rank - layout.stride(axis.name)])
        axes.insert(axis.name);
    }
  }
  return axes;
}

}  // namespace lockstep
