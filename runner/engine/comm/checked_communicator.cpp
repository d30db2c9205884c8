#include "comm/checked_communicator.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

#include "comm/mpi_comm.h"
#include "comm/waiting.h"
#include "core/format.h"
#include "core/progress_marker.h"

namespace lockstep {
namespace {

enum class CollectiveKind : uint8_t { all_reduce, reduce_scatter, all_gather, all_to_all, rotate };
constexpr std::array kCollectiveKinds{"all_reduce", "reduce_scatter", "all_gather", "all_to_all", "rotate"};

// One rank's next collective, as sent to its peers: the kind, the dtype, the element count that it sends to
// each rank, and the count that it expects from each.
struct CollectiveSignature {
  std::span<const int64_t> words;

  const char* kind() const { return kCollectiveKinds.at(words[0]); }
  DType dtype() const { return static_cast<DType>(words[1]); }
  int64_t sent_to(size_t rank) const { return words[2 + rank]; }
  int64_t expected_from(size_t rank) const { return words[1 + (words.size() / 2) + rank]; }
};

// Returns "" if the ranks agree.
std::string first_disagreement(const std::vector<CollectiveSignature>& signatures,
                               const std::vector<int>& names) {
  const CollectiveSignature& first = signatures.front();
  for (size_t rank = 1; rank < signatures.size(); ++rank) {
    const CollectiveSignature& other = signatures[rank];
    if (std::ranges::equal(first.words.first(2), other.words.first(2))) continue;
    return fmt::format("rank {} is in {} of {}, and rank {} in {} of {}", names[0], first.kind(),
                       name_of(first.dtype()), names[rank], other.kind(), name_of(other.dtype()));
  }
  for (size_t from = 0; from < signatures.size(); ++from) {
    for (size_t to = 0; to < signatures.size(); ++to) {
      const int64_t sent = signatures[from].sent_to(to);
      const int64_t expected = signatures[to].expected_from(from);
      if (sent == expected) continue;
      return fmt::format("in {}, rank {} has {} for rank {}, which expects {}", first.kind(), names[from],
                         counted(sent, "element"), names[to], expected);
    }
  }
  return "";
}

class CheckedCommunicator final : public Communicator {
 public:
  CheckedCommunicator(std::unique_ptr<Communicator> inner, std::unique_ptr<MpiComm> control,
                      std::vector<int> names)
      : inner_(std::move(inner)), control_(std::move(control)), names_(std::move(names)) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }

  void all_reduce(Buffer values) override {
    check_match(CollectiveKind::all_reduce, values.dtype, for_all(values), for_all(values));
    inner_->all_reduce(values);
  }

  void reduce_scatter(Buffer all, const Counts& counts, Buffer mine) override {
    check_match(CollectiveKind::reduce_scatter, all.dtype, counts, for_all(mine));
    inner_->reduce_scatter(all, counts, mine);
  }

  void all_gather(Buffer mine, Buffer all, const Counts& counts) override {
    check_match(CollectiveKind::all_gather, mine.dtype, for_all(mine), counts);
    inner_->all_gather(mine, all, counts);
  }

  void all_to_all(Buffer outgoing, const Counts& sent, Buffer incoming, const Counts& received) override {
    check_match(CollectiveKind::all_to_all, outgoing.dtype, sent, received);
    inner_->all_to_all(outgoing, sent, incoming, received);
  }

  std::unique_ptr<Transfer> rotate(Buffer outgoing, Buffer incoming) override {
    check_match(CollectiveKind::rotate, outgoing.dtype, for_one(outgoing, rank() + 1),
                for_one(incoming, rank() + size() - 1));
    return inner_->rotate(outgoing, incoming);
  }

 private:
  Counts for_all(const Buffer& buffer) const {
    Counts counts(size(), buffer.count);
    return counts;
  }

  Counts for_one(const Buffer& buffer, int peer) const {
    Counts counts(size());
    counts[peer % size()] = buffer.count;
    return counts;
  }

  void check_match(CollectiveKind kind, DType dtype, const Counts& sent, const Counts& expected) const {
    if (std::ssize(sent) != size() || std::ssize(expected) != size())
      throw std::invalid_argument("a collective needs the size of one part for each rank");
    Counts own{static_cast<int64_t>(kind), static_cast<int64_t>(dtype)};
    own.insert(own.end(), sent.begin(), sent.end());
    own.insert(own.end(), expected.begin(), expected.end());
    const auto length = static_cast<int>(own.size());
    Counts all(own.size() * size());
    {
      const Waiting waiting;
      MPI_Allgather(own.data(), length, MPI_INT64_T, all.data(), length, MPI_INT64_T, control_->get());
    }

    std::vector<CollectiveSignature> signatures;
    signatures.reserve(size());
    for (size_t at = 0; at < all.size(); at += length)
      signatures.push_back({std::span(all).subspan(at, length)});
    const std::string problem = first_disagreement(signatures, names_);
    if (problem.empty()) return;
    const std::string after = progress_marker().after;
    throw std::runtime_error(fmt::format("the ranks disagree about a collective{}{}: {}",
                                         after.empty() ? "" : " after ", after, problem));
  }

  std::unique_ptr<Communicator> inner_;
  std::unique_ptr<MpiComm> control_;
  std::vector<int> names_;
};

}  // namespace

std::unique_ptr<Communicator> make_checked_communicator(std::unique_ptr<Communicator> inner,
                                                        std::unique_ptr<MpiComm> control,
                                                        std::vector<int> names) {
  return std::make_unique<CheckedCommunicator>(std::move(inner), std::move(control), std::move(names));
}

}  // namespace lockstep
