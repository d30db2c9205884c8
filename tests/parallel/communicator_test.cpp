// Checks every backend's collectives against the result that one process computes from all ranks' inputs.

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "comm/devices.h"
#include "layers/tensors.h"
#include "parallel/mpi_call_sizes.h"
#include "parallel/ranks.h"

namespace lockstep {
namespace {

struct Backend {
  std::unique_ptr<Communicator> ranks;
  std::string why_not;
};

// The staged backend puts all ranks on one GPU. NCCL needs one GPU per rank.
Backend connect_gpus(const std::string& name) {
  VisibleGpus visible = find_gpus();
  if (name == "staged" && !visible.gpus.empty()) visible.gpus.resize(1);
  const Devices devices(world(), "auto", visible);
  const Json environment = devices.environment();
  if (devices.gpu() == nullptr) return {nullptr, environment["why_cpu"]};
  if (environment["backend"] != name) return {nullptr, "needs NCCL and a GPU for each of the 4 ranks"};
  return {devices.connect(duplicate_world())};
}

class Collective : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "mpi_in_pieces") small_calls_.emplace(duplicate_world(kSmallCall));
    take_largest_mpi_call();
    if (on_gpu_) gpus_ = connect_gpus(GetParam());
    if (!gpus_.why_not.empty()) GTEST_SKIP() << gpus_.why_not;
  }
  void TearDown() override {
    if (small_calls_) {
      EXPECT_LE(take_largest_mpi_call(), kSmallCall);
    }
    // No rank may drop its communicator while another still uses it.
    run_group_of(kRanks);
  }

  Communicator& ranks() {
    return on_gpu_ ? *gpus_.ranks : communicator_of(small_calls_ ? *small_calls_ : run_group_of(kRanks));
  }

  void for_each_kind_of_part(const std::function<void()>& check) {
    for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64,
                              DType::complex64, DType::int8, DType::int32, DType::int64}) {
      // Equal; uneven, with an empty part and one too large to be sent eagerly; all empty.
      for (const Counts& counts : {Counts{5, 5, 5, 5}, Counts{3, 0, 70000, 1}, Counts{0, 0, 0, 0}}) {
        SCOPED_TRACE(std::string(name_of(dtype)) + " in parts of " + testing::PrintToString(counts));
        type_ = scalar_type_of(dtype);
        counts_ = counts;
        total_ = std::reduce(counts.begin(), counts.end());
        check();
        memory_.clear();
      }
    }
  }

  // Small integers, which every dtype represents and adds exactly.
  at::Tensor contribution(int rank, int64_t count) const {
    return ((at::arange(count) * (rank + 2) + rank) % 23).to(type_);
  }
  at::Tensor sum(int64_t count) const {
    at::Tensor total = contribution(0, count);
    for (int rank = 1; rank < kRanks; ++rank) total += contribution(rank, count);
    return total;
  }

  // Returns a buffer with these values in the backend's memory.
  Buffer place(const at::Tensor& values) {
    Buffer buffer = buffer_of(values);
    if (!on_gpu_) {
      memory_.emplace_back(buffer.data, [values](void* /*data*/) {});
      return buffer;
    }
    buffer.data = memory_.emplace_back(allocate_on_gpu(values.nbytes())).get();
    copy_to_gpu({static_cast<const std::byte*>(values.data_ptr()), values.nbytes()}, buffer.data);
    return buffer;
  }
  Buffer output_buffer(int64_t count) { return place(at::full({count}, 99, type_)); }
  at::Tensor read(const Buffer& buffer) const {
    if (!on_gpu_) return at::from_blob(buffer.data, {buffer.count}, type_);
    at::Tensor values = at::empty({buffer.count}, type_);
    copy_to_host(buffer.data, {static_cast<std::byte*>(values.data_ptr()), values.nbytes()});
    return values;
  }

  // Odd, so that it holds no whole number of wider elements.
  static constexpr size_t kSmallCall = 30001;

  const bool on_gpu_ = !GetParam().starts_with("mpi");
  std::optional<RunGroup> small_calls_;
  const int rank_ = world().rank();
  Backend gpus_;
  at::ScalarType type_ = at::kFloat;
  Counts counts_;
  int64_t total_ = 0;
  std::vector<std::shared_ptr<void>> memory_;
};

TEST_P(Collective, ReportsRankAndSize) {
  EXPECT_EQ(ranks().rank(), rank_);
  EXPECT_EQ(ranks().size(), kRanks);
}

TEST_P(Collective, AllReduceSums) {
  for_each_kind_of_part([&] {
    const Buffer values = place(contribution(rank_, total_));
    ranks().all_reduce(values);
    EXPECT_TRUE(read(values).equal(sum(total_)));
  });
}

TEST_P(Collective, ReduceScatterLeavesEachItsPartOfTheSum) {
  for_each_kind_of_part([&] {
    const Buffer mine = output_buffer(counts_[rank_]);
    ranks().reduce_scatter(place(contribution(rank_, total_)), counts_, mine);
    EXPECT_TRUE(read(mine).equal(sum(total_).split_with_sizes(counts_)[rank_]));
  });
}

TEST_P(Collective, AllGatherJoinsInRankOrder) {
  for_each_kind_of_part([&] {
    const Buffer all = output_buffer(total_);
    ranks().all_gather(place(contribution(rank_, counts_[rank_])), all, counts_);
    for (int rank = 0; rank < kRanks; ++rank) {
      EXPECT_TRUE(read(all).split_with_sizes(counts_)[rank].equal(contribution(rank, counts_[rank])));
    }
  });
}

TEST_P(Collective, AllToAllTransposes) {
  for_each_kind_of_part([&] {
    const Counts received(kRanks, counts_[rank_]);
    const Buffer incoming = output_buffer(kRanks * counts_[rank_]);
    ranks().all_to_all(place(contribution(rank_, total_)), counts_, incoming, received);
    for (int rank = 0; rank < kRanks; ++rank) {
      const at::Tensor sent = contribution(rank, total_).split_with_sizes(counts_)[rank_];
      EXPECT_TRUE(read(incoming).split_with_sizes(received)[rank].equal(sent));
    }
  });
}

TEST_P(Collective, RotatePassesToTheNextRank) {
  for_each_kind_of_part([&] {
    const int previous = (rank_ + kRanks - 1) % kRanks;
    const Buffer incoming = output_buffer(counts_[previous]);
    const auto transfer = ranks().rotate(place(contribution(rank_, counts_[rank_])), incoming);
    transfer->wait();
    EXPECT_TRUE(read(incoming).equal(contribution(previous, counts_[previous])));
  });
}

INSTANTIATE_TEST_SUITE_P(Backends, Collective, testing::Values("mpi", "mpi_in_pieces", "staged", "nccl"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace lockstep
