#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compare/assembly.h"
#include "inputs/inputs.h"
#include "judge/window.h"
#include "plan/plan.h"
#include "store/activation_file.h"
#include "store/digest.h"

namespace lockstep {

// Writes one run's activation file. It is the only class that applies a StorageQuota: callers offer it every
// tensor, and it decides what is stored, and where.
class TapWriter {
 public:
  struct Target {
    // Empty on a rank that stores nothing, but must make the same choices as the rank that does.
    std::filesystem::path file;
    std::string run_id;
    Role role = Role::variant;
    Layout layout;
  };

  TapWriter(Target target, StorageQuota quota = {});

  // Where the file is written, or empty.
  std::filesystem::path folder() const { return path_.parent_path(); }

  // For a variant's taps. Calls `store` now, later or never, as the quota says; see Window::offer().
  void offer(std::function<void()> store, TapOrigin origin, bool is_output, bool may_be_first);

  // These throw QuotaExceeded if a strict quota has no room for a tensor.
  // One sample's inputs, as the reference gets them.
  void add_inputs(const Batch& sample);
  // Stores each sample of `whole`, an assembled tap, and returns them.
  std::vector<SampleView> add_tap(const TapPiece& whole);
  // For a run that is not a variant: an output of the warm-up request, for one sample.
  void add_warm_up_tap(const TapPiece& whole);
  void add_weight(const std::string& name, const Array& values);
  void add_rank_pieces(const std::vector<RankPiece>& pieces);

  // Call after the last tensor. The caller adds the file's metadata to the result, and then calls commit().
  ActivationWriter& finish(bool has_diverged);
  // Renames the file to its final path.
  void commit(const std::vector<std::string>& tap_order, const std::vector<TapRow>& rows);

 private:
  void start_file();
  // Counts the tensor against the quota. False if there is no room.
  bool reserve(const Array& values);
  void add_input_list(int64_t sample, const InputList& inputs);
  void add(const TensorKey& key, const Array& values);

  Target target_;
  StorageQuota quota_;
  // Where the file is written: at the target, or in the quota's scratch folder.
  std::filesystem::path path_;
  Window<std::function<void()>> window_;
  std::optional<ActivationWriter> file_;
  std::map<int64_t, Json> plain_inputs_;
  // One piece may hold rows of several taps, and is stored with the first.
  std::set<TensorKey> rank_pieces_;
  TensorDigests digests_;
  int64_t offered_ = 0;
  int64_t written_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace lockstep
