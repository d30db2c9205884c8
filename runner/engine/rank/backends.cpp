#include "rank/backends.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "os/installation.h"
#include "os/process.h"
#include "pyworker/python_subject.h"
#include "pyworker/script_subject.h"
#include "rank/device.h"
#include "rank/python_target.h"

namespace lockstep {

// Null unless the program links the back end itself.
// NOLINTNEXTLINE(readability-redundant-declaration)
extern "C" [[gnu::weak]] BuiltInBackend* lockstep_new_built_in_backend();

namespace {

class PythonBackend final : public ModelBackend {
 public:
  explicit PythonBackend(std::vector<int> neighbours) : models_(std::move(neighbours)) {}

  void drop_weights() override { models_.drop_weights(); }

  std::unique_ptr<Subject> load(const ModelRequest& request) override {
    if (!request.test_case.model.is_script()) return start(request);
    drop_built_in_weights();
    drop_weights();
    return make_script_subject(request.test_case, request.cell, request.precision, request.group,
                               device_of(request), *request.reference);
  }

  std::unique_ptr<BenchmarkTarget> load_benchmark(const ModelRequest& request, Batch batch,
                                                  std::function<void()> /*barrier*/) override {
    std::unique_ptr<RemoteSubject> subject = start(request);
    drop_weights();
    return python_target(std::move(subject), batch);
  }

  WeightShapes weight_shapes(const ModelRequest& request) override {
    return models_.weight_shapes(request.test_case, request.cell, request.group, device_of(request));
  }

  bool taps_run_operators() const override { return true; }

 private:
  static WorkerDevice device_of(const ModelRequest& request) {
    return {.name = device_name(request.gpus),
            .is_shared = request.gpus != nullptr && request.gpus->share_a_gpu(request.group)};
  }

  std::unique_ptr<RemoteSubject> start(const ModelRequest& request) {
    drop_built_in_weights();
    return models_.load(request.test_case, request.cell, request.precision, request.group,
                        device_of(request));
  }

  PythonModels models_;
};

// Never destroyed: LibTorch's static objects may be destroyed first.
BuiltInBackend* the_built_in_backend = nullptr;

std::filesystem::path plugin_path() { return installation_root() / "lib/lockstep/lockstep-builtin.so"; }

}  // namespace

std::string why_no_built_in_backend() {
  if (lockstep_new_built_in_backend != nullptr) return "";
  if (exists(plugin_path())) return environment_variable(kWheelTorchProblem);
  return fmt::format(
      "this lockstep runs only Python models: built-in families need a build with LibTorch, which provides "
      "{}",
      plugin_path().string());
}

void require_built_in_backend() {
  if (!has_built_in_backend()) throw InputError({}, why_no_built_in_backend());
}

BuiltInBackend& built_in_backend() {
  if (the_built_in_backend != nullptr) return *the_built_in_backend;
  require_built_in_backend();
  auto* create = &lockstep_new_built_in_backend;
  if (create == nullptr) {
    void* plugin = dlopen(plugin_path().c_str(), RTLD_LAZY | RTLD_GLOBAL);
    if (plugin != nullptr)
      create = reinterpret_cast<decltype(create)>(dlsym(plugin, "lockstep_new_built_in_backend"));
    if (create == nullptr)
      throw InputError({}, fmt::format("cannot load the built-in families: {}", dlerror()));
  }
  the_built_in_backend = create();
  return *the_built_in_backend;
}

BuiltInBackend* loaded_built_in_backend() { return the_built_in_backend; }

void drop_built_in_weights() {
  if (the_built_in_backend != nullptr) the_built_in_backend->drop_weights();
}

FailureCause failure_cause_of(const std::exception& error) {
  if (const auto* failed = dynamic_cast<const SubjectFailed*>(&error)) return failed->cause();
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return FailureCause::host_memory;
  return the_built_in_backend != nullptr ? the_built_in_backend->cause_of(error) : FailureCause::other;
}

Backends::Backends(std::vector<int> neighbours)
    : python_(std::make_unique<PythonBackend>(std::move(neighbours))) {}

void Backends::drop_weights() {
  python_->drop_weights();
  drop_built_in_weights();
}

ModelBackend& Backends::of(const Case& test_case) {
  if (test_case.model.is_python()) return *python_;
  return built_in_backend();
}

}  // namespace lockstep
