#include "rank/builtin/captured_call.h"

#include <algorithm>

#include "layers/tensors.h"

namespace lockstep {
namespace {

void find_arrays(InputList& inputs, std::vector<Array*>& found) {
  for (Input& input : inputs) {
    if (auto* tensor = std::get_if<InputTensor>(&input.value)) found.push_back(&tensor->values);
    if (auto* items = std::get_if<InputList>(&input.value)) find_arrays(*items, found);
  }
}

template <typename Slot, typename Get>
auto from_each(const std::vector<Slot*>& slots, const Get& get) {
  std::vector<decltype(get(*slots.front()))> all;
  all.reserve(slots.size());
  for (const Slot* slot : slots) all.push_back(get(*slot));
  return all;
}

// The batch needs no copy per call, because a built-in model never writes to it.
class CapturedForward final : public CapturedCall {
 public:
  CapturedForward(Subject& subject, Batch batch) : subject_(subject), batch_(std::move(batch)) {
    find_arrays(batch_.inputs, slots_);
  }

  std::vector<Array> inputs() override {
    return from_each(slots_, [](const Array& slot) { return slot; });
  }
  std::vector<Shape> input_shapes() override {
    return from_each(slots_, [](const Array& slot) { return slot.shape(); });
  }
  void substitute(const std::vector<Array>& values) override {
    for (size_t i = 0; i < slots_.size(); ++i) *slots_[i] = values[i].cast(slots_[i]->dtype());
  }
  void prepare(const std::function<void(const Run&)>& use) override {
    use([&](TapSink* taps) { subject_.forward(batch_, {taps}); });
  }

 private:
  Subject& subject_;
  Batch batch_;
  std::vector<Array*> slots_;
};

// A copy of `values` with the type, device and strides of `slot`.
at::Tensor copy_with_layout_of(const at::Tensor& slot, at::Tensor values) {
  const at::Tensor copy = at::empty_strided(slot.sizes(), slot.strides(), slot.options());
  at::Tensor target = copy;
  for (int64_t axis = 0; axis < slot.dim(); ++axis) {
    if (slot.stride(axis) != 0 || slot.size(axis) == 0) continue;
    target = target.narrow(axis, 0, 1);
    values = values.narrow(axis, 0, 1);
  }
  target.copy_(values);
  return copy;
}

class CapturedModule final : public CapturedCall {
 public:
  CapturedModule(const Module& module, std::unique_ptr<KeptCall> call)
      : context_(module.context()),
        path_(module.path()),
        call_(std::move(call)),
        slots_(call_->tensors()),
        values_(from_each(slots_, [](const at::Tensor& slot) { return slot; })) {}

  std::vector<Array> inputs() override { return from_each(slots_, to_array); }
  std::vector<Shape> input_shapes() override {
    return from_each(slots_, [](const at::Tensor& slot) { return slot.sizes().vec(); });
  }
  void substitute(const std::vector<Array>& values) override {
    const at::ThreadLocalStateGuard as_in_forward(thread_);
    for (size_t i = 0; i < slots_.size(); ++i)
      values_[i] = copy_with_layout_of(values_[i], to_tensor(values[i], at::kCPU));
  }
  void prepare(const std::function<void(const Run&)>& use) override {
    const at::ThreadLocalStateGuard as_in_forward(thread_);
    for (size_t i = 0; i < slots_.size(); ++i) *slots_[i] = copy_with_layout_of(values_[i], values_[i]);
    context_.calls.clear();
    const Module module = Module(context_)[path_];
    use([&](TapSink* taps) {
      context_.taps = taps;
      call_->run(module);
    });
    for (size_t i = 0; i < slots_.size(); ++i) *slots_[i] = values_[i];
  }

 private:
  // The forward's thread state, such as inference mode and autocast.
  at::ThreadLocalState thread_;
  ForwardContext context_;
  std::string path_;
  std::unique_ptr<KeptCall> call_;
  std::vector<at::Tensor*> slots_;
  // The inputs. Each call gets fresh copies of them in `slots_`.
  std::vector<at::Tensor> values_;
};

}  // namespace

std::unique_ptr<CapturedCall> capture_forward(Subject& subject, Batch batch) {
  return std::make_unique<CapturedForward>(subject, std::move(batch));
}

std::unique_ptr<CapturedCall> capture_module(const Module& module, std::unique_ptr<KeptCall> call) {
  return std::make_unique<CapturedModule>(module, std::move(call));
}

}  // namespace lockstep
