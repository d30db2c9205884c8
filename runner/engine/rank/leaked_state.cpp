#include "rank/leaked_state.h"

#include <algorithm>

#include "core/suggestions.h"
#include "rank/output_copies.h"
#include "rank/reruns.h"
#include "taps/tap_exchange.h"

namespace lockstep {
namespace {

// Collective. What a first request changes on any rank. Only rank 0 gets the result.
std::vector<std::string> changed_by_request(const Execution& execution, const Model& model) {
  std::vector<std::string> own;
  try_on_all_ranks(execution.group(), [&] {
    ForwardOptions options;
    options.lists_changed_state = true;
    const std::unique_ptr<Subject> subject = model.load(execution.group());
    execution.start_clock();
    own = serve_request(model, *subject, execution.group(), 0, options).report.changed_state;
  });
  std::vector<std::string> all;
  for (const Json& names : gather(execution.group(), own)) {
    for (const Json& name : names) {
      if (std::ranges::count(all, name.get<std::string>()) == 0) all.push_back(name.get<std::string>());
    }
  }
  return all;
}

// Collective.
void blame_state(const Execution& execution, std::optional<Divergence>& first) {
  std::vector<std::string> changed = changed_by_request(execution, execution.model);
  if (Model plain = execution.model; std::exchange(plain.cell.patch, kNoPatch) != kNoPatch) {
    // A pipeline sets many attributes in every request, which would bury those of the patch.
    const std::vector<std::string> usual = changed_by_request(execution, plain);
    const auto is_usual = [&](const std::string& name) { return std::ranges::count(usual, name) > 0; };
    if (!std::ranges::all_of(changed, is_usual)) std::erase_if(changed, is_usual);
  }
  if (!first) return;
  if (!changed.empty()) first->detail += ", and a request changes " + first_few(changed);
  first->is_from_state = true;
  first->changed_state = std::move(changed);
}

// Collective. Only rank 0 gets the rows.
std::vector<TapRow> rows_in_fresh_process(const Execution& execution, const RunNotes& notes, int64_t batch) {
  RunGroup& group = execution.group();
  const Model& model = execution.model;
  const Run& run = execution.run();
  TapWriter no_file({.layout = model.cell.layout});
  std::optional<Judge> judge;
  if (group.rank() == 0) {
    const Recording& files = execution.recording;
    const Judge::Sources sources{files.open(run.reference), files.open(run.oracle), files.open(run.jitter)};
    Judge::Options options = judge_options(*model.test_case, model.cell, run.repeats_reference);
    options.warm_up_samples = 0;
    const Judge::BatchReference on_batch = [&, stored = sources.reference](const auto& request) {
      return rerun_on_batch(execution, *stored, request);
    };
    judge.emplace(std::move(options), sources, no_file, can_rerun_reference(execution) ? on_batch : nullptr);
  }
  TapExchange taps(group, model.cell.layout.ranks_per_forward(), model.test_case->taps,
                   [&](const std::vector<AnnouncedTap>& all) {
                     deliver_to_first(group, all,
                                      [&](size_t /*index*/, const auto& pieces) { judge->add(pieces); });
                   });
  taps.pass_on_incomplete();
  ForwardOptions options{&taps};
  options.structure = notes.structure;
  std::unique_ptr<Subject> subject = model.load(group);
  group.share("");
  execution.start_clock();
  model.forward(*subject, group.rank(), model.batch(batch), options);
  taps.finish_batch();
  subject.reset();
  if (!judge) return {};
  judge->finish({});
  return judge->rows();
}

}  // namespace

bool find_leaked_state(const Execution& execution, const RunNotes& notes, std::optional<Divergence>& first) {
  RunGroup& group = execution.group();
  const Model& model = execution.model;
  if (!model.test_case->model.is_python() || notes.script || model.test_case->has_step() ||
      !execution.interventions.empty())
    return false;
  const Json batch = from_first_rank(group, [&] {
    if (!first || first->is_in_warm_up || !is_forward(first->tap)) return Json();
    const int64_t index = first->sample / model.cell.batch;
    const int64_t first_to_run = execution.run().repeats_reference ? model.batch_count() - 1 : 0;
    return (model.patch().check.warm_up && notes.has_warm_up) || index != first_to_run ? Json(index) : Json();
  });
  if (batch.is_null()) return false;
  std::vector<TapRow> rows;
  try_on_all_ranks(group, [&] { rows = rows_in_fresh_process(execution, notes, batch.get<int64_t>()); });
  // If the reference leaks too, its later samples are no standard.
  std::erase_if(rows, [&](const TapRow& row) { return row.sample != first->sample; });
  const auto passes = [&](const TapRow& row) { return row.tap == first->tap && row.state == TapState::pass; };
  if (!on_any_rank(group, std::ranges::any_of(rows, passes) &&
                              std::ranges::count(rows, TapState::diverged, &TapRow::state) == 0))
    return false;
  if (first) first->detail += "; it agrees in a fresh process";
  blame_state(execution, first);
  return true;
}

std::optional<Divergence> differs_after_request(const Execution& execution, const RunNotes& notes,
                                                const std::vector<uint64_t>& alone) {
  RunGroup& group = execution.group();
  const Model& model = execution.model;
  const auto in_fresh_process = [&](bool warms_up) {
    ForwardOptions options;
    options.structure = notes.structure;
    const std::unique_ptr<Subject> subject = model.load(group);
    execution.start_clock();
    if (warms_up) serve_request(model, *subject, group, 0, options, true);
    execution.start_clock();
    return serve_request(model, *subject, group, 0, options);
  };
  const Served after = in_fresh_process(true);
  if (!on_any_rank(group, after.checksums() != alone)) return std::nullopt;

  // A kernel that is not deterministic differs between two fresh processes as well.
  constexpr double kFactor = 10;
  const Served fresh = in_fresh_process(false);
  const std::vector<double> noise = fresh.distances_to(in_fresh_process(false));
  const std::vector<double> errors = fresh.distances_to(after);
  Json own;
  for (size_t i = 0; i < errors.size() && own.is_null(); ++i) {
    const TapPiece& output = fresh.outputs[i];
    if (errors[i] > kFactor * noise[i]) own = Json::array({output.name, output.samples.begin, errors[i]});
  }
  if (!on_any_rank(group, !own.is_null())) return std::nullopt;
  std::optional<Divergence> first;
  const std::vector<Json> by_rank = gather(group, own);
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    const Json& found = by_rank[rank];
    if (found.is_null()) continue;
    if (!first) {
      first = {.tap = found[0].get<std::string>(),
               .sample = found[1].get<int64_t>(),
               .detail = "after another request it is not the same as in a fresh process"};
      if (found[2].is_number()) first->largest_error = first->relative_error = found[2].get<double>();
    }
    first->ranks.push_back(rank);
  }
  blame_state(execution, first);
  return first;
}

}  // namespace lockstep
