#include "layers/autocast.h"

#include <ATen/autocast_mode.h>

#include <memory>

namespace lockstep {
namespace {

class AutocastMode {
 public:
  AutocastMode(at::DeviceType device, at::ScalarType type)
      : device_(device),
        was_enabled_(at::autocast::is_autocast_enabled(device)),
        type_before_(at::autocast::get_autocast_dtype(device)) {
    at::autocast::set_autocast_dtype(device, type);
    at::autocast::set_autocast_enabled(device, true);
  }
  ~AutocastMode() {
    at::autocast::set_autocast_enabled(device_, was_enabled_);
    at::autocast::set_autocast_dtype(device_, type_before_);
  }
  AutocastMode(const AutocastMode&) = delete;
  AutocastMode& operator=(const AutocastMode&) = delete;

 private:
  at::DeviceType device_;
  bool was_enabled_;
  at::ScalarType type_before_;
};

}  // namespace

void use_autocast(Operators& operators, at::ScalarType type) {
  operators.modes.emplace_back(
      [type](at::Device device) { return std::make_shared<AutocastMode>(device.type(), type); });
  // Autocast should treat attention as one operator, but it knows only some of the kernels, so cast here.
  operators.attend = [type, kernel = operators.attend](AttentionProblem problem) {
    const at::ScalarType given = problem.queries.scalar_type();
    for (at::Tensor* tensor : {&problem.queries, &problem.keys, &problem.values}) *tensor = tensor->to(type);
    const WithoutAutocast no_second_cast;
    AttentionResult result = kernel(problem);
    // A rank without tokens returns its queries as the output, and all ranks must agree on the dtype.
    result.output = result.output.to(given);
    return result;
  };
}

}  // namespace lockstep
