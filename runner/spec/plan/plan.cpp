#include "plan/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "cases/built_in_patches.h"
#include "cases/patch_precision.h"
#include "cases/reference_case.h"
#include "plan/file_name.h"
#include "plan/select.h"

namespace lockstep {
namespace {

// Returns why the cell is skipped, or "" if it runs.
std::string skip_reason(const Case& test_case, const Cell& cell, std::optional<int> max_ranks) {
  if (cell.layout.degree("dp") > cell.batch && !test_case.model.is_script())
    return fmt::format("dp={} is above the batch of {}", cell.layout.degree("dp"), cell.batch);
  if (test_case.has_step() && cell.layout.batch_shards() > cell.batch)
    return fmt::format("a step needs a sample for each of {} ranks, but the batch is {}",
                       cell.layout.batch_shards(), cell.batch);
  if (const LayoutAxis* axis = missing_axis(test_case.patches.at(cell.patch), cell.layout)) {
    return fmt::format("patch {} needs a layout with {}", cell.patch, axis->name);
  }
  if (const std::string_view need = missing_for_faults(test_case, cell); !need.empty())
    return fmt::format("patch {} needs {}", cell.patch, need);
  const auto is_padded = [](const Dim& dim) { return !dim.lengths.empty(); };
  if (cell.trim && std::ranges::none_of(test_case.presets.at(cell.preset).dims, is_padded)) {
    return "no dim has lengths, so there is nothing to trim";
  }
  if (!max_ranks) return "";
  if (const int ranks = cell.layout.ranks(); ranks > *max_ranks) {
    return fmt::format("it needs {} ranks, more than the {} available", ranks, *max_ranks);
  }
  if (const int ranks = test_case.reference.layout.value.ranks(); ranks > *max_ranks) {
    return fmt::format("its reference needs {} ranks, more than the {} available", ranks, *max_ranks);
  }
  return "";
}

Cell reference_cell(const Case& test_case, const Cell& cell) {
  return {cell.preset,
          cell.seed,
          cell.dtype,
          1,
          false,
          reference_patch(test_case, cell.patch),
          test_case.reference.layout.value};
}

// A reference with `device: cpu` may run on another device than its variants.
bool repeats_reference(const Case& test_case, const Cell& cell) {
  return test_case.patches.at(cell.patch).check.repeatable && !test_case.reference.on_cpu &&
         !test_case.reference.model && cell == reference_cell(test_case, cell);
}

bool is_calibrated(const Case& test_case, const Cell& cell) {
  return test_case.patches.at(cell.patch).check.rule == Rule::calibrated &&
         !repeats_reference(test_case, cell);
}

bool needs_twin(const Case& test_case, const Cell& cell) {
  // A twin is useful only if it removes something: a half-precision dtype, or autocast on either side.
  const bool can_be_wider = is_half(cell.dtype) || twin_patch(test_case, cell.patch) != cell.patch;
  const Patch& patch = test_case.patches.at(cell.patch);
  return can_be_wider && is_calibrated(test_case, cell) && patch.check.float32_twin && !patch.approximate;
}

std::optional<BackwardBatch> backward_batch(const Case& test_case, const Cell& cell) {
  if (!test_case.backward) return std::nullopt;
  return BackwardBatch{cell.batch, test_case.has_step() ? 1 : cell.layout.batch_shards()};
}

// Adds runs to a plan, each once and after those that it is compared with.
class RunList {
 public:
  explicit RunList(Plan& plan) : plan_(plan) {}

  void add_runs_of(Combination& combination) {
    const Cell& cell = combination.cell;
    Run like{.case_index = combination.case_index};
    const auto [run, twin] = with_twin(like, cell);
    combination.run = run;
    combination.twin = twin;
    const Case& test_case = plan_.case_of(like);
    if (!test_case.patches.at(cell.patch).approximate || cell.layout.ranks() == 1) return;
    std::vector<Case>& cases = plan_.one_rank_cases;
    like.one_rank_case =
        std::ranges::find(cases, one_rank_case_name(test_case.name, cell.patch), &Case::name) - cases.begin();
    if (like.one_rank_case == cases.size()) cases.push_back(one_rank_case(test_case, cell.patch));
    combination.one_rank = with_twin(like, one_rank_check_cell(cell));
  }

 private:
  // In these, `like` says which case the runs belong to.
  Combination::Runs with_twin(const Run& like, const Cell& cell) {
    const Case& test_case = plan_.case_of(like);
    Combination::Runs runs;
    // The twin goes first, so that a combination has its verdict as soon as its own run ends.
    if (needs_twin(test_case, cell)) {
      Cell twin = cell;
      twin.dtype = DType::float32;
      twin.patch = twin_patch(test_case, twin.patch);
      runs.twin = variant(like, twin);
    }
    runs.run = variant(like, cell);
    return runs;
  }

  size_t variant(const Run& like, const Cell& cell) {
    const Case& test_case = plan_.case_of(like);
    Run run{combination_id(test_case.name, cell), Role::variant, like.case_index, cell};
    run.one_rank_case = like.one_rank_case;
    run.reference = reference_run(Role::reference, like, cell);
    if (is_calibrated(test_case, cell) && test_case.patches.at(cell.patch).check.noise == Noise::automatic)
      run.oracle = reference_run(Role::oracle, like, cell);
    run.backward = backward_batch(test_case, cell);
    // An oracle may serve two references, with and without autocast. It must not wait for a later one.
    const bool reads_reference = run.backward || test_case.model.is_script() || test_case.steps;
    if (reads_reference && run.oracle && !plan_.runs[*run.oracle].reference)
      plan_.runs[*run.oracle].reference = run.reference;
    run.repeats_reference = repeats_reference(test_case, cell);
    return add(std::move(run));
  }

  size_t reference_run(Role role, const Run& like, const Cell& cell) {
    const Case& test_case = plan_.case_of(like);
    const std::optional<BackwardBatch> backward = backward_batch(test_case, cell);
    std::string id = reference_run_id(role, test_case.name, cell, backward);
    Cell own = reference_cell(test_case, cell);
    if (role == Role::oracle) own.patch = oracle_patch(test_case, test_case.reference.patch);
    // If the reference uses autocast, the twins get a separate reference without it.
    if (role == Role::reference && test_case.patches.at(own.patch).autocast_off) id += kAutocastOff;
    Run run{std::move(id), role, like.case_index, std::move(own)};
    run.one_rank_case = like.one_rank_case;
    run.backward = backward;
    return add(std::move(run));
  }

  size_t add(Run run) {
    const auto [entry, is_new] = index_of_.try_emplace(run.id, plan_.runs.size());
    if (is_new) {
      run.file = activation_file_name(run.id);
      plan_.runs.push_back(std::move(run));
    }
    return entry->second;
  }

  Plan& plan_;
  std::unordered_map<std::string, size_t> index_of_;
};

}  // namespace

std::vector<size_t> Run::dependencies() const {
  std::vector<size_t> runs;
  for (const std::optional<size_t>& run : {reference, oracle, jitter}) {
    if (run) runs.push_back(*run);
  }
  return runs;
}

Plan make_plan(std::vector<Case> cases, const Selection& selection) {
  for (Case& test_case : cases) test_case = with_derived_patches(std::move(test_case));
  Plan plan{std::move(cases)};
  plan.combinations = select_combinations(plan.cases, selection);
  plan.runs.reserve(plan.combinations.size());
  RunList runs(plan);
  for (Combination& combination : plan.combinations) {
    const Case& test_case = plan.cases[combination.case_index];
    combination.skip_reason = skip_reason(test_case, combination.cell, selection.skip_wider_than);
    if (combination.skip_reason.empty()) runs.add_runs_of(combination);
  }
  return plan;
}

int64_t samples_run(const Case& test_case, const Cell& cell) {
  const int64_t rest = test_case.samples % cell.batch;
  return test_case.samples - (test_case.has_step() && rest < cell.layout.batch_shards() ? rest : 0);
}

Plan with_jitter_runs(Plan plan) {
  std::unordered_map<size_t, size_t> by_reference;
  for (size_t index = 0, planned = plan.runs.size(); index < planned; ++index) {
    const Run variant = plan.runs[index];
    const Case& test_case = plan.case_of(variant);
    if (variant.role != Role::variant || !variant.reference || !is_calibrated(test_case, variant.cell) ||
        test_case.patches.at(variant.cell.patch).approximate)
      continue;
    const auto [entry, is_new] = by_reference.try_emplace(*variant.reference, plan.runs.size());
    if (is_new) {
      const Cell cell = plan.runs[*variant.reference].cell;
      std::string id = reference_run_id(Role::jitter, test_case.name, cell, variant.backward);
      if (test_case.patches.at(cell.patch).autocast_off) id += kAutocastOff;
      plan.runs.push_back({id, Role::jitter, variant.case_index, cell, variant.reference, variant.oracle,
                           false, activation_file_name(id), std::nullopt, variant.backward,
                           variant.one_rank_case});
    }
    // One variant without an oracle is enough to make the jitter run necessary.
    if (!variant.oracle) plan.runs[entry->second].oracle.reset();
    plan.runs[index].jitter = entry->second;
  }
  return plan;
}

}  // namespace lockstep
