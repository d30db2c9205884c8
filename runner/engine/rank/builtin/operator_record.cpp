#include "rank/builtin/operator_record.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <xxhash.h>

#include <string_view>

namespace lockstep {
namespace {

// LibTorch's callback is a plain function pointer, so it reaches the hash through this variable.
thread_local uint64_t* running_hash = nullptr;

void mix(const void* bytes, size_t size) { *running_hash = XXH3_64bits_withSeed(bytes, size, *running_hash); }

std::unique_ptr<at::ObserverContext> observe(const at::RecordFunction& call) {
  // LibTorch also runs callbacks on its worker threads. Skip those, because their order is not repeatable.
  if (running_hash == nullptr) return nullptr;
  const std::string_view name = call.name();
  mix(name.data(), name.size());
  for (const c10::IValue& input : call.inputs()) {
    if (!input.isTensor() || !input.toTensor().defined()) continue;
    const at::Tensor& tensor = input.toTensor();
    const at::ScalarType type = tensor.scalar_type();
    mix(&type, sizeof(type));
    mix(tensor.sizes().data(), tensor.sizes().size() * sizeof(int64_t));
  }
  return nullptr;
}

}  // namespace

OperatorRecord::OperatorRecord()
    : callback_(at::addThreadLocalCallback(at::RecordFunctionCallback(observe).needsInputs(true))) {
  running_hash = &hash_;
}

OperatorRecord::~OperatorRecord() {
  at::removeCallback(callback_);
  running_hash = nullptr;
}

}  // namespace lockstep
