// call_module() marks a call as a module, so that `lockstep gate` can replay it alone and `lockstep profile`
// can attribute operators to it. Families need only that function, at the end of this file.
#pragma once

#include <ATen/record_function.h>

#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <vector>

#include "layers/modulation.h"
#include "layers/module.h"
#include "layers/rotary.h"

namespace lockstep {

// A module's function together with copies of its arguments, which can be run again on its own.
class KeptCall {
 public:
  virtual ~KeptCall() = default;

  // Pointers to the tensors among the arguments, in order. The caller may replace those tensors.
  virtual std::vector<at::Tensor*> tensors() = 0;
  virtual void run(const Module& module) const = 0;
};

// While it exists, it is notified of every call_module() on this thread. At most one per thread.
class CallWatcher {
 public:
  CallWatcher() { current_ = this; }
  virtual ~CallWatcher() { current_ = nullptr; }
  CallWatcher(const CallWatcher&) = delete;
  CallWatcher& operator=(const CallWatcher&) = delete;

  static CallWatcher* current() { return current_; }

  // Called before the module runs. The returned profiler range may be null, and ends when the module returns.
  virtual std::unique_ptr<at::RecordFunction> enter(const Module& module, std::unique_ptr<KeptCall> call) = 0;

 private:
  static inline thread_local CallWatcher* current_ = nullptr;
};

// Appends a pointer to each tensor inside `value`. To support a struct of your own, list its members that
// contain tensors in a method: `auto tensors() { return std::tie(…); }`.
template <typename T>
void find_tensors(T& value, std::vector<at::Tensor*>& found) {
  const auto in_each = [&](auto&... parts) { (find_tensors(parts, found), ...); };
  if constexpr (std::is_same_v<T, at::Tensor>) {
    if (value.defined()) found.push_back(&value);
  } else if constexpr (std::is_same_v<T, Activation>) {
    in_each(value.values);
  } else if constexpr (std::is_same_v<T, Angles>) {
    in_each(value.cos, value.sin);
  } else if constexpr (std::is_same_v<T, Modulation>) {
    in_each(value.shift, value.scale, value.gate);
  } else if constexpr (requires { value.tensors(); }) {
    std::apply(in_each, value.tensors());
  } else if constexpr (requires { in_each(value.image, value.text); }) {
    in_each(value.image, value.text);
  } else if constexpr (requires { value.has_value(); }) {
    if (value.has_value()) in_each(*value);
  } else if constexpr (requires { value.begin(); }) {
    for (auto& item : value) in_each(item);
  }
}

template <typename Body, typename... Values>
class KeptCallOf final : public KeptCall {
 public:
  explicit KeptCallOf(Body body, const Values&... values) : body_(std::move(body)), values_(values...) {}

  std::vector<at::Tensor*> tensors() override {
    std::vector<at::Tensor*> found;
    std::apply([&](Values&... values) { (find_tensors(values, found), ...); }, values_);
    return found;
  }
  void run(const Module& module) const override {
    std::apply([&](const Values&... values) { body_(module, values...); }, values_);
  }

 private:
  Body body_;
  std::tuple<Values...> values_;
};

// Returns `body(module, values…)`. `body` must tap its own result with Module::returns(). It must not capture
// anything, because it may be replayed after the forward has ended.
template <typename Body, typename... Values>
auto call_module(Body body, const Module& module, const Values&... values) {
  std::unique_ptr<at::RecordFunction> range;
  if (CallWatcher* watcher = CallWatcher::current())
    range = watcher->enter(module, std::make_unique<KeptCallOf<Body, Values...>>(body, values...));
  return body(module, values...);
}

}  // namespace lockstep
