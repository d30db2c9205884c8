// A hook around collectives, which the profiler uses to time them.
#pragma once

#include <functional>
#include <string>
#include <utility>

namespace lockstep {

// While it exists, it wraps every collective that a Mesh runs on this thread. At most one per thread.
class CollectiveWatch {
 public:
  // The wrapper must call `collective`. An example of `name` is "all_reduce over tp".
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
