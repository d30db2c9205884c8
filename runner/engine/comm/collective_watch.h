#pragma once

#include <functional>
#include <string>
#include <utility>

namespace lockstep {

// While it lives, each collective that a Mesh runs on this thread goes through it, so that it can be timed.
// A thread has one at a time.
class CollectiveWatch {
 public:
  // It must call `collective`, which is named as in "all_reduce over tp".
  using Around = std::function<void(const std::string& name, const std::function<void()>& collective)>;

  explicit CollectiveWatch(Around around) : around_(std::move(around)) { current_ = this; }
  ~CollectiveWatch() { current_ = nullptr; }
  CollectiveWatch(const CollectiveWatch&) = delete;
  CollectiveWatch& operator=(const CollectiveWatch&) = delete;

  static void run(const std::string& name, const std::function<void()>& collective) {
    current_ == nullptr ? collective() : current_->around_(name, collective);
  }

 private:
  static inline thread_local const CollectiveWatch* current_ = nullptr;

  Around around_;
};

}  // namespace lockstep
