#pragma once

#include <map>
#include <optional>
#include <vector>

#include "plan/plan.h"
#include "results/storage_quota.h"
#include "store/activation_file.h"
#include "store/digest.h"

namespace lockstep {

// A run's activation file, with as many of its tensors as its permit lets it keep.
class KeptFile {
 public:
  KeptFile(const Run& run, const std::filesystem::path& run_folder, StorageQuota permit);

  void add_plain_inputs(int64_t sample, const Json& arguments);
  // Throws if a strict permit has no room for it. Where it keeps a window, the caller chooses the taps.
  void add(const TensorKey& key, const Array& values);
  // Says that there were tensors which add() was not given.
  void note_left_out() { ++offered_; }

  // After the last tensor. What is added to the writer that this returns is kept.
  ActivationWriter& seal(bool has_diverged);
  void commit(const std::vector<std::string>& tap_order, const std::vector<TapRow>& figures);

 private:
  void open();
  void write(const TensorKey& key, const Array& values);

  const Run& run_;
  StorageQuota permit_;
  // In the run folder, and where it is written.
  std::filesystem::path name_;
  std::filesystem::path place_;
  std::optional<ActivationWriter> writer_;
  std::map<int64_t, Json> plain_inputs_;
  TensorDigests digests_;
  int64_t offered_ = 0;
  int64_t written_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace lockstep
