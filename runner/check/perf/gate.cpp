#include "perf/gate.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "inputs/subject.h"
#include "perf/capture_file.h"
#include "perf/choose_modules.h"
#include "perf/timeline.h"

namespace lockstep {
namespace {

constexpr std::array kBothSides{Side::baseline, Side::candidate};

class Gate {
 public:
  Gate(const Case& test_case, const BenchmarkRequest& request, const BenchmarkContext& bench)
      : case_(test_case), request_(request), bench_(bench), result_{.on_gpu = bench.on_gpu} {}

  GateMeasurements measure(const Json& identity) {
    // Read the capture before loading a model, so that a wrong file fails at once.
    if (!request_.capture.empty()) read_calls(identity);
    load(Side::baseline);
    if (request_.capture.empty()) capture_calls();
    if (!request_.save_capture.empty()) write_capture(request_.save_capture, identity, calls_);
    load(Side::candidate);

    result_.modules.reserve(calls_.size());
    for (const ModuleCall& call : calls_)
      result_.modules.push_back({.name = call.name, .captured = call.outputs});
    for (size_t i = 0; i < calls_.size(); ++i) replay_and_time(i);
    // Profile last, because on a GPU the profiler slows down every later kernel launch.
    for (size_t i = 0; i < calls_.size(); ++i) record(i);
    result_.about = of(Side::candidate).about();
    if (request_.budget) {
      find_kept_state();
      return std::move(result_);
    }
    targets_ = {};

    const Check& check = case_.patches.at(request_.cell.patch).check;
    if (check.rule != Rule::calibrated) return std::move(result_);
    add_oracle();
    const bool has_twin = is_half(request_.cell.dtype) || either_has(&Patch::autocast);
    if (either_has(&Patch::precision)) result_.why_no_twin = "a patch always rounds to its 'precision'";
    if (has_twin && check.float32_twin) try_twin();
    if (has_twin && !check.float32_twin) result_.why_no_twin = "check.float32_twin is off";
    return std::move(result_);
  }

 private:
  BenchmarkTarget& of(Side side) const { return *targets_.at(static_cast<size_t>(side)); }

  bool either_has(std::optional<DType> Patch::* key) const {
    return std::ranges::any_of(
        kBothSides, [&](Side side) { return (case_.patches.at(request_.patch_of(side)).*key).has_value(); });
  }

  void load(Side side) {
    bench_.step("loading the " + name_of(side));
    targets_.at(static_cast<size_t>(side)) =
        bench_.load(side, request_.patch_of(side), {request_.cell.dtype});
  }

  void read_calls(const Json& identity) {
    bench_.step("loading the capture");
    calls_ = read_capture(request_.capture, identity);
    if (request_.modules.empty()) return;
    std::vector<std::string> names(calls_.size());
    std::ranges::transform(calls_, names.begin(), &ModuleCall::name);
    names = matching_modules(names, request_.modules, "in the capture");
    std::erase_if(calls_, [&](const ModuleCall& call) { return std::ranges::count(names, call.name) == 0; });
  }

  void capture_calls() {
    bench_.step("listing the modules");
    const std::vector<std::string> all = of(Side::baseline).list_modules();
    bench_.step("capturing a forward");
    const std::vector<std::string> chosen =
        request_.modules.empty() ? default_modules(all)
                                 : matching_modules(all, request_.modules, "that can be replayed alone");
    calls_ = of(Side::baseline).capture(chosen);
    if (calls_.size() != chosen.size())
      throw std::runtime_error("the model does not call the same modules in every forward");
  }

  bool select_on_both_sides(size_t index) {
    GatedModule& module = result_.modules[index];
    for (const Side side : kBothSides) {
      if (!module.why_not_replayed.empty()) break;
      bench_.step(fmt::format("reaching {} in the {}", module.name, name_of(side)));
      if (const std::string why = of(side).select_call(calls_, index); !why.empty())
        module.why_not_replayed = fmt::format("the {} {}; choose a module around it", name_of(side), why);
    }
    return module.why_not_replayed.empty();
  }

  // These stay small, and differ from the combination's seed.
  int64_t next_seed() { return request_.cell.seed ^ ++new_requests_; }

  // A cache that outlives a request would make a repeated one look cheap. So every measurement of an
  // approximate patch gets its own inputs, which are the same for both sides.
  void use_inputs(int64_t seed) {
    if (!request_.budget) return;
    bench_.step("making the inputs of a round");
    const Batch batch = bench_.batch_for(seed);
    for (const std::unique_ptr<BenchmarkTarget>& target : targets_) {
      if (target) target->select_request(batch, seed);
    }
  }

  Outputs serve(Side side, int64_t seed) {
    use_inputs(seed);
    bench_.step(fmt::format("calling the {} on other inputs", name_of(side)));
    return of(side).replay();
  }

  void replay_and_time(size_t index) {
    if (!select_on_both_sides(index)) return;
    GatedModule& module = result_.modules[index];
    const auto on = [&](Side side) -> BenchmarkTarget& {
      bench_.step(fmt::format("calling {} in the {}", module.name, name_of(side)));
      return of(side);
    };
    const auto replay = [&](Side side) {
      Outputs outputs = on(side).replay();
      for (const int64_t input : of(side).overwritten_inputs()) module.of(side).overwritten.insert(input);
      module.of(side).parts = of(side).result_parts();
      return outputs;
    };
    for (const Side side : kBothSides) module.of(side).first = replay(side);
    const int rounds = request_.profiler_range.empty() ? request_.rounds : 0;
    for (int round = -request_.warmup; round < rounds; ++round) {
      use_inputs(next_seed());
      // Alternate the order, because the second side inherits the caches of the first.
      for (const Side side : round % 2 == 0 ? kBothSides : std::array{Side::candidate, Side::baseline}) {
        const double seconds = on(side).seconds();
        if (round >= 0) module.of(side).seconds.push_back(seconds);
      }
    }
    use_inputs(request_.cell.seed);
    for (const Side side : kBothSides) {
      GatedSide& gated = module.of(side);
      Outputs last = request_.profiler_range == name_of(side)
                         ? on(side).run_for_nsight(fmt::format("{} {}", name_of(side), module.name))
                         : replay(side);
      if (!same_outputs(gated.first, last)) gated.last = std::move(last);
    }
    if (!bench_.on_gpu) return;
    use_inputs(next_seed());
    for (const Side side : kBothSides) module.of(side).gpu_peaks = on(side).gpu_peaks();
  }

  void record(size_t index) {
    if (!select_on_both_sides(index)) return;
    GatedModule& module = result_.modules[index];
    use_inputs(next_seed());
    // CUPTI allows one subscriber, so kernels cannot be recorded under Nsight.
    const BenchmarkTarget::Recording recording{bench_.scratch / "recording.json",
                                               bench_.on_gpu && request_.profiler_range.empty()};
    for (const Side side : kBothSides) {
      bench_.step(fmt::format("profiling {} in the {}", module.name, name_of(side)));
      of(side).record(recording);
      const Timeline timeline = read_timeline(recording.file);
      std::filesystem::remove(recording.file);
      GatedSide& gated = module.of(side);
      gated.peak_bytes = bench_.on_gpu ? timeline.peak_gpu_bytes : timeline.peak_host_bytes;
      gated.operator_calls = timeline.operator_calls();
      gated.kernel_launches = timeline.kernel_launches();
      gated.signature = timeline.signature();
    }
  }

  // The budget was judged on a process's first few requests, and state may take more of them to show. So one
  // more request, which is new to the timed process, must give what it gives in a fresh one.
  void find_kept_state() {
    GatedModule& whole = result_.modules.front();
    if (!case_.model.is_python() || !whole.why_not_replayed.empty()) return;
    // Two seeds, because an inputs function may alternate between two inputs.
    for (int i = 0; i < 2; ++i)
      whole.repeats_request |= same_outputs(serve(Side::baseline, next_seed()), whole.baseline.first);
    const int64_t seed = next_seed();
    const Outputs late = serve(Side::candidate, seed);
    targets_ = {};
    load(Side::candidate);
    bench_.step("calling the candidate in a fresh process");
    const bool is_deterministic = of(Side::candidate).select_call(calls_, 0).empty() &&
                                  same_outputs(of(Side::candidate).replay(), whole.candidate.first);
    whole.keeps_state =
        is_deterministic && (whole.candidate.last || !same_outputs(serve(Side::candidate, seed), late));
  }

  // Replays the wanted modules in an oracle or a twin. That model is loaded only if a module is wanted.
  std::vector<Outputs> replay_in(const std::string& what, Side side, Precision precision,
                                 const std::function<bool(size_t)>& is_wanted) const {
    std::vector<Outputs> outputs(calls_.size());
    const std::string patch = (precision.widen ? oracle_patch : twin_patch)(case_, request_.patch_of(side));
    std::unique_ptr<BenchmarkTarget> target;
    for (size_t i = 0; i < calls_.size(); ++i) {
      if (!result_.modules[i].why_not_replayed.empty() || !is_wanted(i)) continue;
      if (!target) {
        bench_.step(fmt::format("loading the {}", what));
        target = bench_.load(side, patch, precision);
      }
      bench_.step(fmt::format("calling {} in the {}", calls_[i].name, what));
      if (const std::string why = target->select_call(calls_, i); !why.empty())
        throw std::runtime_error(fmt::format("{}: the {} {}", calls_[i].name, what, why));
      outputs[i] = target->replay();
    }
    return outputs;
  }

  void add_oracle() {
    const auto differs = [&](size_t i) {
      const GatedModule& module = result_.modules[i];
      return module.baseline.last || module.candidate.last ||
             !same_outputs(module.baseline.first, module.captured) ||
             !same_outputs(module.baseline.first, module.candidate.first);
    };
    std::vector<Outputs> oracles = replay_in("oracle", Side::baseline, {request_.cell.dtype, true}, differs);
    for (size_t i = 0; i < oracles.size(); ++i) result_.modules[i].oracle = std::move(oracles[i]);
  }

  // As in `lockstep run`, a twin that throws only adds a note, but one that crashes is an error.
  void try_twin() {
    try {
      add_twin();
    } catch (const std::exception& error) {
      if (const auto* failed = dynamic_cast<const SubjectFailed*>(&error);
          failed != nullptr && failed->died())
        throw;
      const std::string_view message = error.what();
      result_.why_no_twin =
          fmt::format("the float32 twin did not finish: {}", message.substr(0, message.find('\n')));
    }
  }

  void add_twin() {
    const auto all = [](size_t /*index*/) { return true; };
    const auto baseline = replay_in("baseline's float32 twin", Side::baseline, {DType::float32}, all);
    const auto candidate = replay_in("candidate's float32 twin", Side::candidate, {DType::float32}, all);
    const auto oracles = replay_in("float32 twin's oracle", Side::baseline, {DType::float32, true},
                                   [&](size_t i) { return !same_outputs(baseline[i], candidate[i]); });
    BenchmarkRequest twin = request_;
    twin.baseline = twin_patch(case_, twin.baseline);
    twin.cell.patch = twin_patch(case_, twin.cell.patch);
    ParityCriteria criteria = parity_criteria(case_, twin, DType::float32);
    for (size_t i = 0; i < calls_.size(); ++i) {
      criteria.oracle = oracles[i];
      if (!result_.modules[i].why_not_replayed.empty()) continue;
      Parity& parity = result_.modules[i].twin.emplace(parity_of(baseline[i], candidate[i], criteria));
      if (is_degenerate(baseline[i]))
        parity.worsen(TapState::inconclusive, "the baseline's result is constant or not finite");
    }
  }

  const Case& case_;
  const BenchmarkRequest& request_;
  const BenchmarkContext& bench_;
  std::vector<ModuleCall> calls_;
  std::array<std::unique_ptr<BenchmarkTarget>, 2> targets_;
  int64_t new_requests_ = 0;
  GateMeasurements result_;
};

}  // namespace

GateMeasurements measure_gate(const Case& test_case, const BenchmarkRequest& request, const Batch& batch,
                              const BenchmarkContext& bench) {
  return Gate(test_case, request, bench).measure(capture_identity(test_case, request, batch));
}

ParityCriteria parity_criteria(const Case& test_case, const BenchmarkRequest& request, DType dtype) {
  const Patch& patch = test_case.patches.at(request.cell.patch);
  return {patch.check,
          {computes_in(test_case.patches.at(request.baseline), dtype), computes_in(patch, dtype)}};
}

}  // namespace lockstep
