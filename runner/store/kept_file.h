#pragma once

#include <deque>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "plan/plan.h"
#include "store/activation_file.h"
#include "store/digest.h"
#include "store/permit.h"

namespace lockstep {

// A run's activation file, with as many of its tensors as its permit lets it keep.
class KeptFile {
 public:
  KeptFile(const Run& run, const std::filesystem::path& run_folder, Permit permit);

  void add_plain_inputs(int64_t sample, const Json& arguments);
  // A variant calls this before each tap's tensors. `may_be_first` is whether the tap may turn out to be
  // the first divergence.
  void begin_tap(const std::string& name, bool may_be_first);
  // Throws if a strict permit has no room for it.
  void add(const TensorKey& key, const Array& values);

  // After the last tensor. What is added to the writer that this returns is kept.
  ActivationWriter& seal(bool has_diverged);
  void commit(const std::vector<std::string>& tap_order, const std::vector<TapRow>& figures);

 private:
  using Tensors = std::vector<std::pair<TensorKey, Array>>;

  void open();
  void write(const TensorKey& key, const Array& values);
  void write_due();
  bool keeps_a_window() const;

  const Run& run_;
  Permit permit_;
  // In the run folder, and where it is written.
  std::filesystem::path name_;
  std::filesystem::path place_;
  std::optional<ActivationWriter> writer_;
  std::map<int64_t, Json> plain_inputs_;
  TensorDigests digests_;
  int64_t offered_ = 0;
  int64_t written_ = 0;
  int64_t bytes_ = 0;
  // The last few taps, in case the next one diverges; and those that wait behind one that did.
  std::deque<Tensors> recent_;
  std::deque<Tensors> due_;
  int taps_to_go_ = 0;
  bool keeps_this_tap_ = false;
};

}  // namespace lockstep
