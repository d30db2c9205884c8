#include "taps/recorder.h"

#include <utility>

#include "core/progress_marker.h"
#include "judge/judge.h"
#include "judge/reference_sink.h"
#include "taps/shard_server.h"
#include "taps/tap_queue.h"

namespace lockstep {
namespace {

TapWriter make_writer(const Recording& recording) {
  const Run& run = recording.run;
  return {
      {recording.group.rank() == 0 ? recording.run_folder / run.file : "", run.id, run.role, run.cell.layout},
      recording.quota};
}

Judge::Sources sources_of(const Recording& recording) {
  const Run& run = recording.run;
  return {recording.open(run.reference), recording.open(run.oracle), recording.open(run.jitter)};
}

// Sends every tap of a reference, an oracle or a jitter run to rank 0.
class ReferenceRecorder final : public Recorder {
 public:
  ReferenceRecorder(const Recording& recording, PaddingFinder padding)
      : group_(recording.group), writer_(make_writer(recording)) {
    const Run& run = recording.run;
    if (group_.rank() == 0)
      sink_ = make_reference_sink(recording.test_case, run.cell, run.role, std::move(padding), writer_);
  }

  void add_inputs(const Batch& sample) override { writer_.add_inputs(sample); }
  void add_taps(std::vector<AnnouncedTap> taps) override {
    deliver_to_first(group_, taps, [&](size_t /*index*/, const auto& pieces) { sink_->add(pieces); });
  }
  void add_warm_up(const std::vector<AnnouncedTap>& taps) override {
    deliver_to_first(group_, taps, [&](size_t /*index*/, const auto& pieces) { sink_->add_warm_up(pieces); });
  }

  Outcome finish(const RunNotes& notes) override {
    return sink_ ? sink_->finish(notes) : Outcome::ended(Outcome::End::finished, "");
  }
  void commit() override { sink_->commit(); }

  BackwardNotes describe_outputs() const override { return sink_->describe_outputs(); }
  void add_weight(const std::string& name, const Array& values) override { writer_.add_weight(name, values); }

 private:
  RunGroup& group_;
  TapWriter writer_;
  // Null on the other ranks.
  std::unique_ptr<PieceSink> sink_;
};

// What is inferred for one tap carries over to the next, so rank 0 has the only Judge. The other ranks
// measure their shards for it.
class ShardRecorder final : public Recorder {
 public:
  ShardRecorder(const Recording& recording, const StorageQuota& quota, Judge::BatchReference batch_reference)
      : group_(recording.group),
        shards_(group_, [recording, quota] { return sources_of(recording.with_quota(quota)); }),
        writer_(make_writer(recording)) {
    if (group_.rank() > 0) return;
    const Run& run = recording.run;
    judge_.emplace(judge_options(recording.test_case, run.cell, run.repeats_reference), shards_.sources(),
                   writer_, std::move(batch_reference));
  }

  void add_inputs(const Batch& sample) override { writer_.add_inputs(sample); }
  void add_taps(std::vector<AnnouncedTap> taps) override { shards_.add(std::move(taps), own_judge()); }
  void add_warm_up(const std::vector<AnnouncedTap>& taps) override {
    deliver_to_first(group_, taps,
                     [&](size_t /*index*/, const auto& pieces) { judge_->add_warm_up(pieces); });
  }

  Outcome finish(const RunNotes& notes) override {
    Outcome outcome = Outcome::ended(Outcome::End::finished, "");
    shards_.serve([&] { outcome = judge_->finish(notes); });
    shards_.log_totals();
    return outcome;
  }
  void commit() override { judge_->commit(); }

  Judge* judge_for_parameters() override {
    shards_.fetch_kept();
    return own_judge();
  }

 private:
  Judge* own_judge() { return judge_ ? &*judge_ : nullptr; }

  RunGroup& group_;
  ShardServer shards_;
  TapWriter writer_;
  std::optional<Judge> judge_;
};

// Sends each tap of a variant to a different rank, so that all ranks compare at once. Every rank gets every
// result, so all choose the same taps to store, and only those are sent to rank 0.
class DistributedRecorder final : public Recorder {
 public:
  explicit DistributedRecorder(const Recording& recording)
      : group_(recording.group),
        writer_(make_writer(recording)),
        judge_(std::make_unique<Judge>(
            judge_options(recording.test_case, recording.run.cell, recording.run.repeats_reference),
            sources_of(recording), writer_)),
        queue_(group_.size()) {}

  void add_inputs(const Batch& sample) override { writer_.add_inputs(sample); }

  void add_taps(std::vector<AnnouncedTap> taps) override {
    add_hashes(group_, taps);
    queue_.add(std::move(taps));
    if (queue_.is_full()) flush();
  }

  void add_warm_up(const std::vector<AnnouncedTap>& taps) override {
    deliver_to_first(group_, taps,
                     [&](size_t /*index*/, const auto& pieces) { judge_->add_warm_up(pieces); });
  }

  Outcome finish(const RunNotes& notes) override {
    flush();
    return group_.rank() == 0 ? judge_->finish(notes) : Outcome::ended(Outcome::End::finished, "");
  }

  void commit() override { judge_->commit(); }

 private:
  void flush() {
    if (queue_.taps().empty()) return;
    const std::vector<TapResult> results = compare_assigned(queue_.taps(), queue_.assignees());
    std::vector<AnnouncedTap> taps = std::exchange(queue_, TapQueue(group_.size())).release();
    for (size_t i = 0; i < taps.size(); ++i) {
      const int rank = taps[i].pieces.front().rank;
      judge_->offer_to_store(results[i], rank,
                             [this, tap = std::move(taps[i]), is_mapped = results[i].rows.are_mapped] {
                               to_store_.push_back(tap);
                               are_mapped_.push_back(is_mapped);
                             });
    }
    deliver_to_first(group_, to_store_,
                     [&](size_t i, const auto& pieces) { judge_->store(pieces, are_mapped_[i]); });
    to_store_.clear();
    are_mapped_.clear();
  }

  // Compares the taps that are assigned to this rank, and returns the results for all taps.
  std::vector<TapResult> compare_assigned(const std::vector<AnnouncedTap>& taps,
                                          const std::vector<int>& assignees) {
    for (const AnnouncedTap& tap : taps) judge_->announce(tap.label().name);
    std::vector<TapResult> own;
    for (std::vector<RankPiece>& delivered : deliver(group_, taps, assignees)) {
      if (!delivered.empty()) own.push_back(judge_->compare(std::exchange(delivered, {})));
    }
    note_collective(kTapExchange);
    const std::vector<std::string> messages = group_.share(encode(std::move(own)));
    note_collective("");

    std::vector<TapResult> results(taps.size());
    for (int rank = 0; rank < group_.size(); ++rank) {
      std::vector<TapResult> theirs = decode_results(messages[rank]);
      for (size_t i = 0, next = 0; i < taps.size(); ++i) {
        if (assignees[i] != rank) continue;
        results[i] = std::move(theirs.at(next++));
        if (rank != group_.rank()) judge_->accept(results[i]);
      }
    }
    return results;
  }

  RunGroup& group_;
  TapWriter writer_;
  std::unique_ptr<Judge> judge_;
  TapQueue queue_;
  std::vector<AnnouncedTap> to_store_;
  std::vector<bool> are_mapped_;
};

// Collective. Broadcasts the fields of rank 0's quota that the other ranks need.
StorageQuota shared_quota(RunGroup& group, StorageQuota quota) {
  const std::string first =
      group.share({static_cast<char>(quota.keep), static_cast<char>(quota.is_temporary)})[0];
  quota.keep = static_cast<StorageQuota::Keep>(first.at(0));
  quota.is_temporary = first.at(1) != 0;
  return quota;
}

}  // namespace

std::shared_ptr<StoredTaps> Recording::open(std::optional<size_t> other) const {
  if (!other) return nullptr;
  const std::filesystem::path file = run_folder / plan.runs.at(*other).file;
  if (plan.runs[*other].role != Role::reference && !std::filesystem::exists(file)) return nullptr;
  std::shared_ptr<StoredTaps> taps = stored.open(file, quota.is_temporary);
  // If only one of the two needed the import, what it changes would count as noise.
  if (other == run.oracle && plan.case_of(run).reference_model().has_own_parallelize() &&
      taps->notes().imports_parallelize != open(run.reference)->notes().imports_parallelize)
    return nullptr;
  return taps;
}

std::unique_ptr<Recorder> make_recorder(const Recording& recording, PaddingFinder padding,
                                        Judge::BatchReference batch_reference) {
  if (recording.run.role != Role::variant)
    return std::make_unique<ReferenceRecorder>(recording, std::move(padding));
  const StorageQuota quota = shared_quota(recording.group, recording.quota);
  if (!recording.test_case.model.is_python())
    return std::make_unique<DistributedRecorder>(recording.with_quota(quota));
  return std::make_unique<ShardRecorder>(recording, quota, std::move(batch_reference));
}

}  // namespace lockstep
