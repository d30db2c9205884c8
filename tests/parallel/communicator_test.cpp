#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "layers/tensors.h"
#include "parallel/ranks.h"

namespace lockstep {
namespace {

// Each collective against what one process computes from every rank's contribution.
class Collective : public testing::TestWithParam<DType> {
 protected:
  // Small whole numbers, which every type holds and adds exactly.
  static at::Tensor contribution(int rank, int64_t count) {
    return ((at::arange(count) * (rank + 2) + rank) % 23).to(scalar_type_of(GetParam()));
  }
  static at::Tensor room(int64_t count) { return at::full({count}, 99, scalar_type_of(GetParam())); }
  static at::Tensor sum(int64_t count) {
    at::Tensor total = contribution(0, count);
    for (int rank = 1; rank < kRanks; ++rank) total += contribution(rank, count);
    return total;
  }

  Communicator& ranks_ = communicator_of(team_of(kRanks));
  const int rank_ = ranks_.rank();
  // Uneven, with an empty part and one too large to be sent eagerly.
  const Counts counts_{3, 0, 70000, 1};
  const int64_t total_ = std::reduce(counts_.begin(), counts_.end());
};

TEST_P(Collective, AllReduceSums) {
  for (const int64_t count : counts_) {
    const at::Tensor values = contribution(rank_, count);
    ranks_.all_reduce(buffer_of(values));
    EXPECT_TRUE(values.equal(sum(count)));
  }
}

TEST_P(Collective, ReduceScatterLeavesEachItsPartOfTheSum) {
  const at::Tensor all = contribution(rank_, total_);
  const at::Tensor mine = room(counts_[rank_]);
  ranks_.reduce_scatter(buffer_of(all), counts_, buffer_of(mine));
  EXPECT_TRUE(mine.equal(sum(total_).split_with_sizes(counts_)[rank_]));
}

TEST_P(Collective, AllGatherJoinsInRankOrder) {
  const at::Tensor mine = contribution(rank_, counts_[rank_]);
  const at::Tensor all = room(total_);
  ranks_.all_gather(buffer_of(mine), buffer_of(all), counts_);
  for (int rank = 0; rank < kRanks; ++rank) {
    EXPECT_TRUE(all.split_with_sizes(counts_)[rank].equal(contribution(rank, counts_[rank])));
  }
}

TEST_P(Collective, AllToAllTransposes) {
  const at::Tensor outgoing = contribution(rank_, total_);
  const Counts received(kRanks, counts_[rank_]);
  const at::Tensor incoming = room(kRanks * counts_[rank_]);
  ranks_.all_to_all(buffer_of(outgoing), counts_, buffer_of(incoming), received);
  for (int rank = 0; rank < kRanks; ++rank) {
    const at::Tensor sent = contribution(rank, total_).split_with_sizes(counts_)[rank_];
    EXPECT_TRUE(incoming.split_with_sizes(received)[rank].equal(sent));
  }
}

TEST_P(Collective, RotatePassesToTheNextRank) {
  const int previous = (rank_ + kRanks - 1) % kRanks;
  const at::Tensor outgoing = contribution(rank_, counts_[rank_]);
  const at::Tensor incoming = room(counts_[previous]);
  ranks_.rotate(buffer_of(outgoing), buffer_of(incoming))->wait();
  EXPECT_TRUE(incoming.equal(contribution(previous, counts_[previous])));
}

INSTANTIATE_TEST_SUITE_P(Mpi, Collective,
                         testing::Values(DType::float16, DType::bfloat16, DType::float32, DType::float64,
                                         DType::int64),
                         [](const auto& test) { return std::string(name_of(test.param)); });

}  // namespace
}  // namespace lockstep
