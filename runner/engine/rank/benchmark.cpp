#include "rank/benchmark.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <set>

#include "cases/load.h"
#include "cases/patch_precision.h"
#include "comm/nccl_communicator.h"
#include "core/format.h"
#include "os/document.h"
#include "os/file_io.h"
#include "os/process.h"
#include "perf/gate.h"
#include "perf/profile_result.h"
#include "rank/backends.h"
#include "rank/device.h"
#include "rank/execution.h"
#include "rank/exit_monitor.h"
#include "rank/parallelize_import.h"
#include "results/environment.h"
#include "results/journal.h"

namespace lockstep {
namespace {

class Benchmark {
 public:
  Benchmark(const BenchmarkPaths& paths, const BenchmarkRequest& request, const Devices& devices,
            RunGroup& group)
      : paths_(paths),
        request_(request),
        case_(with_derived_patches(load_case(paths.resolved_case()))),
        devices_(devices),
        gpus_(gpus_of(devices)),
        group_(group) {}

  // The result is complete only on rank 0.
  Json measure() {
    set_nccl_timeout(std::chrono::duration<double>(std::max(case_.timeout_seconds, kMinNcclTimeout)));
    Json result;
    // The baseline imports the file last, since the candidate's patch may be all that needs it.
    const bool is_unused = has_unused_parallelize(case_.model, request_.cell.layout);
    const Case plain = is_unused ? without_parallelize(case_) : case_;
    import_only_if_needed(is_unused, [&](bool candidate_imports) {
      import_only_if_needed(candidate_imports, [&](bool baseline_imports) {
        cases_ = {baseline_imports ? &case_ : &plain, candidate_imports ? &case_ : &plain};
        result = request_.kind == BenchmarkKind::gate ? gate() : profile();
      });
    });
    Json& environment = result["environment"] = environment_of(devices_);
    environment["host"] = World::host();
    environment["numerics"] = to_json(case_.numerics);
    environment["python"] = about_;
    return result;
  }

 private:
  // Steps before the first load count as loading too, because `gate` reads its capture file then.
  void step(const std::string& name, bool is_loading = false) {
    step_ = name;
    if (group_.rank() == 0) append_event(paths_.progress(), event::Step{name, is_loading || !has_loaded_});
  }

  // This rank's samples of the case's first batch.
  Batch own_batch(Precision precision, std::optional<int64_t> seed = {}) const {
    const Cell& cell = request_.cell;
    const Range all{0, std::min(cell.batch, case_.samples)};
    const Range own = share_of_batch(cell.layout, group_.rank(), all).samples;
    return make_batch(case_.presets.at(cell.preset), seed.value_or(cell.seed), precision, own,
                      cell.trim ? std::optional(all) : std::nullopt);
  }

  // A barrier for timing. RunGroup::share() sleeps while it waits, so ranks leave it at different times.
  void barrier() {
    if (group_.size() == 1) return;
    std::vector<int> members(group_.size());
    std::iota(members.begin(), members.end(), 0);
    float unused = 0;
    group_.communicator(members).all_reduce({&unused, 1});
  }

  std::unique_ptr<BenchmarkTarget> load(Side side, const std::string& patch, Precision precision) {
    step(step_, /*is_loading=*/true);
    Cell cell = request_.cell;
    cell.patch = patch;
    cell.dtype = precision.rounded;
    const Case& test_case = *cases_.at(static_cast<size_t>(side));
    std::unique_ptr<BenchmarkTarget> target =
        backends_.at(static_cast<size_t>(side))
            .of(case_)
            .load_benchmark({test_case, cell, precision, group_, gpus_}, own_batch(precision),
                            [this] { barrier(); });
    remove_openmp_mark(getpid());
    about_ = target->about();
    has_loaded_ = true;
    // Learns of a rank that failed to load, before this one waits for it in a collective.
    group_.share("");
    return target;
  }

  Json gate() {
    const BenchmarkContext bench{[this](Side side, const std::string& patch, Precision precision) {
                                   return load(side, patch, precision);
                                 },
                                 [this](const std::string& name) { step(name); }, gpus_ != nullptr,
                                 paths_.root,
                                 [this](int64_t seed) { return own_batch({request_.cell.dtype}, seed); }};
    return gate_json(case_, request_, measure_gate(case_, request_, own_batch({request_.cell.dtype}), bench));
  }

  Json profile() {
    std::vector<ProfiledSide> sides{{Side::baseline}};
    if (request_.cell.patch != request_.baseline) sides.push_back({Side::candidate});
    std::vector<std::unique_ptr<BenchmarkTarget>> targets;
    targets.reserve(sides.size());
    for (const ProfiledSide& side : sides) {
      step("loading the " + name_of(side.side));
      targets.emplace_back(load(side.side, request_.patch_of(side.side), {request_.cell.dtype}))
          ->select_model();
    }
    for (int round = -request_.warmup; round < request_.rounds; ++round) {
      for (size_t turn = 0; turn < sides.size(); ++turn) {
        const size_t i = round % 2 == 0 ? turn : sides.size() - 1 - turn;
        step("timing a forward of the " + name_of(sides[i].side));
        const double seconds = slowest(targets[i]->seconds());
        if (round >= 0) sides[i].seconds.push_back(seconds);
      }
    }
    step("measuring the peak");
    for (size_t i = 0; i < sides.size(); ++i) sides[i].peak = peak_of(*targets[i], sides[i].side);
    // Profiling comes last, because on a GPU it slows down every later kernel launch.
    for (size_t i = 0; i < sides.size(); ++i) sides[i].timelines = record(*targets[i], sides[i].side);
    if (group_.rank() != 0) return {};
    if (!request_.trace.empty()) replace_file(request_.trace, json_text(chrome_trace(request_, sides)));
    return profile_json(case_, request_, sides, gpus_ != nullptr);
  }

  double slowest(double seconds) {
    for (const std::string& each : group_.share(Json(seconds).dump()))
      seconds = std::max(seconds, std::stod(each));
    return seconds;
  }

  // Returns the timelines of all ranks on rank 0, and none elsewhere.
  std::vector<Timeline> record(BenchmarkTarget& target, Side side) {
    const auto file = [&](int rank) { return paths_.root / fmt::format("{}-{}.json", name_of(side), rank); };
    step("profiling a forward of the " + name_of(side));
    target.record({file(group_.rank()), gpus_ != nullptr, true});
    group_.share("");
    std::vector<Timeline> timelines(group_.rank() == 0 ? group_.size() : 0);
    for (int rank = 0; rank < std::ssize(timelines); ++rank) timelines[rank] = read_timeline(file(rank));
    return timelines;
  }

  // Measures the best FLOP rate of a square matmul on rank 0's device, while the other ranks wait. The size
  // doubles until one matmul takes long enough to keep the device busy.
  Peak measure_peak(BenchmarkTarget& target, DType dtype) {
    constexpr int64_t kSmallest = 128;
    constexpr int64_t kLargest = 8192;
    constexpr double kLongEnoughSeconds = 0.01;
    Peak peak{.is_measured = true};
    double seconds = 0;
    for (int64_t size = kSmallest; size <= kLargest && seconds < kLongEnoughSeconds; size *= 2) {
      seconds = slowest(target.matmul_seconds(group_.rank() == 0 ? size : 0, dtype));
      const double tflops = 2 * std::pow(static_cast<double>(size), 3) / seconds / 1e12;
      if (tflops <= peak.tflops) continue;
      peak.tflops = tflops;
      peak.detail = fmt::format("measured with a {0}×{0} {1} matmul", size, name_of(dtype));
    }
    return peak;
  }

  Peak peak_of(BenchmarkTarget& target, Side side) {
    const Gpu* gpu = devices_.gpu();
    const std::vector<std::string> used =
        group_.share(gpu != nullptr ? gpu->uuid : std::to_string(group_.rank()));
    const int64_t devices = std::ssize(std::set(used.begin(), used.end()));
    Peak peak{request_.peak_tflops.value_or(0), false, "given by --peak-tflops"};
    if (!request_.peak_tflops) {
      const DType dtype = computes_in(case_.patches.at(request_.patch_of(side)), request_.cell.dtype);
      if (!peaks_.contains(dtype)) peaks_[dtype] = measure_peak(target, dtype);
      peak = peaks_[dtype];
    }
    peak.tflops *= static_cast<double>(devices);
    if (devices > 1) peak.detail += ", times " + counted(devices, gpu != nullptr ? "GPU" : "rank");
    return peak;
  }

  const BenchmarkPaths& paths_;
  const BenchmarkRequest& request_;
  Case case_;
  const Devices& devices_;
  const Devices* gpus_;
  RunGroup& group_;
  // A patch may change global state in its worker process, so each side has its own backends.
  std::array<Backends, 2> backends_;
  // By side, during measure(): the case with or without its `parallelize`.
  std::array<const Case*, 2> cases_{};
  Json about_;
  std::string step_;
  bool has_loaded_ = false;
  std::map<DType, Peak> peaks_;
};

}  // namespace

void run_benchmark(World& world, const BenchmarkPaths& paths) {
  if (!exists(paths.request())) {
    fmt::print(stderr, "{} does not see {}; start lockstep in a folder that all nodes share\n", World::host(),
               paths.root.string());
    std::_Exit(EXIT_FAILURE);
  }
  RunGroup* group = nullptr;
  try {
    const BenchmarkRequest request = benchmark_request_from(read_document(paths.request(), kBenchmarkSchema));
    const int ranks = request.cell.layout.ranks();
    if (world.size() < ranks) {
      throw InputError(
          {}, fmt::format("the layout needs {} ranks in one MPI job, and it has {}", ranks, world.size()));
    }
    const Devices devices = open_devices(world, request.device, {load_case(paths.resolved_case())});
    if (world.rank() >= ranks) return;
    group = &world.group(0, ranks);
    const Json result = Benchmark(paths, request, devices, *group).measure();
    if (world.rank() == 0) append_event(paths.progress(), event::Result{result});
    group->share("");
  } catch (const PeerFailed&) {
    return;
  } catch (const std::exception& error) {
    const std::string reason = report_failure(paths.failures(), error);
    // Before the group exists, every rank gets the same error. After that, other ranks may be waiting for
    // this one in a collective, and only ending the launch frees them.
    if (group != nullptr && !group->give_up(reason, std::chrono::seconds(2))) std::_Exit(EXIT_FAILURE);
  }
}

}  // namespace lockstep
