#include "rank/python_target.h"

#include <algorithm>
#include <map>

#include "core/tap_key.h"
#include "pyworker/requests.h"

namespace lockstep {
namespace {

class PythonTarget final : public BenchmarkTarget {
 public:
  PythonTarget(std::unique_ptr<RemoteSubject> subject, const Batch& batch) : subject_(std::move(subject)) {
    std::vector<Array> tensors;
    const Json request{{"samples", samples_json(batch.samples)},
                       {"inputs", inputs_json(batch.inputs, tensors)}};
    about_ = ask("begin", request, tensors).at("about");
  }

  std::vector<std::string> list_modules() override {
    return ask("list").at("modules").get<std::vector<std::string>>();
  }

  std::vector<ModuleCall> capture(const std::vector<std::string>& modules) override {
    const auto entered = ask("capture", {{"modules", modules}}).at("modules").get<std::vector<std::string>>();
    std::vector<ModuleCall> calls;
    calls.reserve(entered.size());
    for (const std::string& name : entered)
      calls.push_back({name, take("input", name), named_outputs(name, take("output", name))});
    return calls;
  }

  std::string select_call(const std::vector<ModuleCall>& calls, size_t index) override {
    const ModuleCall& call = calls.at(index);
    std::vector<std::string> modules(calls.size());
    std::ranges::transform(calls, modules.begin(), &ModuleCall::name);
    selected_ = call.name;
    const Json reply =
        ask("hold", {{"name", selected_}, {"modules", modules}, {"shapes", input_shapes(call)}}, call.inputs);
    if (reply.contains("shapes"))
      return why_inputs_differ(call, reply.at("shapes").get<std::vector<Shape>>());
    return reply.value("refusal", "");
  }

  void select_model() override {
    selected_ = kOutput;
    ask("hold", {{"name", selected_}, {"modules", Json::array()}, {"shapes", nullptr}});
  }

  void select_request(const Batch& batch, int64_t seed) override {
    std::vector<Array> tensors;
    const Json request{{"samples", samples_json(batch.samples)},
                       {"inputs", inputs_json(batch.inputs, tensors)},
                       {"input_seed", seed}};
    ask("request", request, tensors);
  }

  Outputs replay() override {
    const Json reply = ask("replay");
    reply.at("overwritten").get_to(overwritten_);
    reply.at("paths").get_to(parts_.paths);
    reply.at("left_out").get_to(parts_.left_out);
    return named_outputs(selected_, take("output", selected_));
  }

  double seconds() override { return ask("seconds").at("seconds").get<double>(); }

  std::optional<GpuPeaks> gpu_peaks() override {
    const Json peaks = ask("gpu_peaks");
    return GpuPeaks{peaks.at("allocated").get<int64_t>(), peaks.at("reserved").get<int64_t>()};
  }

  void record(const Recording& recording) override {
    ask("record", {{"file", recording.file.string()},
                   {"kernels", recording.kernels},
                   {"ranges", recording.ranges},
                   {"prefix", kModuleRange}});
  }

  Outputs run_for_nsight(const std::string& range) override {
    ask("bracket", {{"range", range}});
    return named_outputs(selected_, take("output", selected_));
  }

  double matmul_seconds(int64_t size, DType dtype) override {
    return ask("matmul_seconds", {{"size", size}, {"dtype", name_of(dtype)}}).at("seconds").get<double>();
  }

  std::vector<int64_t> overwritten_inputs() const override { return overwritten_; }
  ResultParts result_parts() const override { return parts_; }
  Json about() const override { return about_; }

 private:
  // The worker may fetch any of `tensors`.
  Json ask(const char* action, Json request = Json::object(), const std::vector<Array>& tensors = {}) {
    request.update({{"kind", "meter"}, {"action", action}});
    return subject_->ask(request, [&](const Message& message, Channel& channel) {
      const Json& body = message.body;
      if (const auto kind = body.at("kind").get<std::string>(); kind == "fetch") {
        channel.send_tensor(tensors.at(body.at("index").get<size_t>()));
      } else {
        received_[{kind, body.at("module").get<std::string>()}].push_back(message.tensor());
      }
    });
  }

  std::vector<Array> take(const std::string& kind, const std::string& module) {
    return std::exchange(received_[{kind, module}], {});
  }

  std::unique_ptr<RemoteSubject> subject_;
  Json about_;
  std::string selected_;
  std::vector<int64_t> overwritten_;
  ResultParts parts_;
  // The tensors that the worker has sent, by kind ("input" or "output") and module.
  std::map<std::pair<std::string, std::string>, std::vector<Array>> received_;
};

}  // namespace

std::unique_ptr<BenchmarkTarget> python_target(std::unique_ptr<RemoteSubject> subject, const Batch& batch) {
  return std::make_unique<PythonTarget>(std::move(subject), batch);
}

}  // namespace lockstep
