#include "rank/builtin/built_in_target.h"

#include <algorithm>
#include <map>
#include <set>

#include "comm/collective_watch.h"
#include "rank/builtin/captured_call.h"

namespace lockstep {
namespace {

// Opens a profiler range. Returns null while the profiler is off.
std::unique_ptr<at::RecordFunction> open_range(std::string_view prefix, const std::string& name) {
  auto range = std::make_unique<at::RecordFunction>(at::RecordScope::USER_SCOPE);
  if (!range->isActive()) return nullptr;
  range->before(std::string(prefix) + name);
  return range;
}

class ModuleRanges final : public CallWatcher {
 public:
  std::unique_ptr<at::RecordFunction> enter(const Module& module,
                                            std::unique_ptr<KeptCall> /*call*/) override {
    return open_range(kModuleRange, module.path());
  }
};

// Calls a handler the first time that each module is entered.
class FirstCalls final : public CallWatcher {
 public:
  using Handler = std::function<void(const Module&, std::unique_ptr<KeptCall>)>;

  explicit FirstCalls(Handler handler) : handler_(std::move(handler)) {}

  std::unique_ptr<at::RecordFunction> enter(const Module& module, std::unique_ptr<KeptCall> call) override {
    if (entered_.insert(module.path()).second) handler_(module, std::move(call));
    return nullptr;
  }

 private:
  Handler handler_;
  std::set<std::string> entered_;
};

// Collects the outputs of the first call of each given module.
class FirstOutputs final : public TapSink {
 public:
  explicit FirstOutputs(const std::vector<std::string>& modules) {
    for (const std::string& module : modules) outputs_[module];
  }

  bool wants(std::string_view tap) const override {
    const TapKey key = TapKey::parse(tap);
    return key.call == 1 && outputs_.contains(key.module);
  }
  void add(TapPiece piece) override {
    outputs_.find(module_of(piece.name))->second.push_back(std::move(piece));
  }
  Outputs take(const std::string& module) { return std::move(outputs_.at(module)); }

 private:
  std::map<std::string, Outputs, std::less<>> outputs_;
};

// Thrown to end a forward early, once all wanted modules are captured.
struct StopForward : std::exception {};

class BuiltInTarget final : public BenchmarkTarget {
 public:
  BuiltInTarget(std::unique_ptr<Subject> subject, Batch batch, at::Device device, Work barrier)
      : subject_(std::move(subject)),
        batch_(std::move(batch)),
        device_(device),
        barrier_(std::move(barrier)) {
    captured_[std::string(kOutput)] = capture_forward(*subject_, batch_);
  }

  std::vector<std::string> list_modules() override {
    std::vector<std::string> modules{std::string(kOutput)};
    const FirstCalls watcher([&](const Module& module, auto /*call*/) { modules.push_back(module.path()); });
    subject_->forward(batch_, {});
    return modules;
  }

  std::vector<ModuleCall> capture(const std::vector<std::string>& modules) override {
    std::vector<ModuleCall> calls;
    const auto keep = [&](const std::string& name) { calls.push_back({name, captured_.at(name)->inputs()}); };
    if (std::ranges::count(modules, kOutput) > 0) keep(std::string(kOutput));
    const FirstCalls watcher([&](const Module& module, std::unique_ptr<KeptCall> call) {
      if (std::ranges::count(modules, module.path()) == 0) return;
      captured_[module.path()] = capture_module(module, std::move(call));
      keep(module.path());
    });
    FirstOutputs outputs(modules);
    subject_->forward(batch_, {&outputs});
    for (ModuleCall& call : calls) call.outputs = outputs.take(call.name);
    return calls;
  }

  std::string select_call(const std::vector<ModuleCall>& calls, size_t index) override {
    const ModuleCall& call = calls.at(index);
    if (!captured_.contains(call.name)) capture_missing(calls);
    selected_name_ = call.name;
    selected_ = captured_.at(call.name).get();
    if (selected_ == nullptr) return "does not call it";
    std::string why_not = why_inputs_differ(call, selected_->input_shapes());
    if (why_not.empty()) selected_->substitute(call.inputs);
    return why_not;
  }

  void select_model() override {
    selected_name_ = kOutput;
    selected_ = captured_.at(selected_name_).get();
  }

  Outputs replay() override {
    FirstOutputs outputs({selected_name_});
    selected_->prepare([&](const CapturedCall::Run& run) { run(&outputs); });
    return outputs.take(selected_name_);
  }

  double seconds() override {
    double seconds = 0;
    with_work([&](const Work& work) {
      // A GPU may still be copying the inputs, and the ranks must start together.
      synchronise(device_);
      barrier_();
      seconds = seconds_of(work, device_);
    });
    return seconds;
  }

  std::optional<GpuPeaks> gpu_peaks() override {
    std::optional<GpuPeaks> peaks;
    with_work([&](const Work& work) { peaks = gpu_peaks_of(work, device_); });
    return peaks;
  }

  void record(const Recording& recording) override {
    std::optional<ModuleRanges> modules;
    if (recording.ranges) modules.emplace();
    const CollectiveWatch collectives([&](const std::string& name, const Work& collective) {
      // Finish the queued work first, so that it does not count as the collective's time.
      synchronise(device_);
      const auto range = open_range(kCollectiveRange, name);
      collective();
    });
    with_work([&](const Work& work) { record_work(work, device_, recording, barrier_); });
  }

  double matmul_seconds(int64_t size, DType dtype) override {
    return size == 0 ? 0 : seconds_of_matmul(size, dtype, device_);
  }

  Outputs run_for_nsight(const std::string& range) override {
    with_work([&](const Work& work) { run_in_nvtx_range(work, device_, range); });
    return replay();
  }

 private:
  void with_work(const std::function<void(const Work&)>& use) {
    selected_->prepare([&](const CapturedCall::Run& run) { use([&] { run(nullptr); }); });
  }

  // Captures the modules of `calls` from a forward. A module that is never called stays null.
  void capture_missing(const std::vector<ModuleCall>& calls) {
    std::set<std::string> missing;
    for (const ModuleCall& call : calls) {
      if (captured_.try_emplace(call.name).second) missing.insert(call.name);
    }
    const FirstCalls watcher([&](const Module& module, std::unique_ptr<KeptCall> call) {
      if (missing.erase(module.path()) > 0)
        captured_[module.path()] = capture_module(module, std::move(call));
      if (missing.empty()) throw StopForward();
    });
    try {
      subject_->forward(batch_, {});
    } catch (const StopForward&) {
      return;
    }
  }

  std::unique_ptr<Subject> subject_;
  Batch batch_;
  at::Device device_;
  Work barrier_;
  std::map<std::string, std::unique_ptr<CapturedCall>> captured_;
  CapturedCall* selected_ = nullptr;
  std::string selected_name_;
};

}  // namespace

std::unique_ptr<BenchmarkTarget> built_in_target(std::unique_ptr<Subject> subject, Batch batch,
                                                 at::Device device, Work barrier) {
  return std::make_unique<BuiltInTarget>(std::move(subject), std::move(batch), device, std::move(barrier));
}

}  // namespace lockstep
