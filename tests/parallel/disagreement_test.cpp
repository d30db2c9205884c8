// Mismatched collectives must throw before they reach a backend, which would hang or abort.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "comm/devices.h"
#include "core/progress_marker.h"
#include "parallel/ranks.h"

namespace lockstep {
namespace {

class Disagreement : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    VisibleGpus visible = find_gpus();
    if (GetParam() == "staged" && !visible.gpus.empty()) visible.gpus.resize(1);
    const Devices devices(world(), GetParam() == "mpi" ? "cpu" : "auto", visible);
    if (devices.environment()["backend"] != GetParam()) GTEST_SKIP() << "needs more GPUs";
    const bool on_gpu = devices.gpu() != nullptr;
    if (on_gpu) gpu_memory_ = allocate_on_gpu(sizeof host_memory_);
    ranks_ = &group_.communicator({0, 1, 2, 3}, on_gpu ? &devices : nullptr);
    note_module("blocks.3.attn");
  }
  // No rank may drop its communicator while another still uses it.
  void TearDown() override { run_group_of(kRanks); }

  Communicator& ranks() const { return *ranks_; }
  bool is_odd_one() const { return group_.rank() == 2; }

  Buffer floats(int64_t count) {
    return {gpu_memory_ ? gpu_memory_.get() : host_memory_.data(), count, DType::float32};
  }

  // Every rank must throw, and the communicator must still work afterwards.
  void expect_mismatch_error(const std::function<void()>& call, const std::string& problem) {
    EXPECT_THAT(call, testing::ThrowsMessage<std::runtime_error>(testing::StrEq(
                          "the ranks disagree about a collective after blocks.3.attn: " + problem)));
    EXPECT_NO_THROW(ranks().all_reduce(floats(4)));
  }

 private:
  RunGroup group_{duplicate_world()};
  Communicator* ranks_ = nullptr;
  alignas(float) std::array<std::byte, 64> host_memory_{};
  std::shared_ptr<std::byte> gpu_memory_;
};

TEST_P(Disagreement, InKindOrDtypeIsReported) {
  expect_mismatch_error(
      [&] {
        is_odd_one() ? ranks().all_gather(floats(1), floats(4), {1, 1, 1, 1}) : ranks().all_reduce(floats(1));
      },
      "rank 0 is in all_reduce of float32, and rank 2 in all_gather of float32");
  Buffer values = floats(4);
  if (is_odd_one()) values.dtype = DType::bfloat16;
  expect_mismatch_error([&] { ranks().all_reduce(values); },
                        "rank 0 is in all_reduce of float32, and rank 2 in all_reduce of bfloat16");
}

TEST_P(Disagreement, InSizeIsReportedForEveryCollective) {
  const Counts even(kRanks, 2);
  // The totals agree, and only the parts differ.
  const Counts parts = is_odd_one() ? Counts{2, 1, 2, 3} : even;
  const int64_t count = is_odd_one() ? 0 : 2;
  expect_mismatch_error([&] { ranks().all_reduce(floats(count)); },
                        "in all_reduce, rank 0 has 2 elements for rank 2, which expects 0");
  expect_mismatch_error([&] { ranks().reduce_scatter(floats(8), parts, floats(2)); },
                        "in reduce_scatter, rank 2 has 1 element for rank 1, which expects 2");
  expect_mismatch_error([&] { ranks().all_gather(floats(2), floats(8), parts); },
                        "in all_gather, rank 1 has 2 elements for rank 2, which expects 1");
  expect_mismatch_error([&] { ranks().all_to_all(floats(8), parts, floats(8), even); },
                        "in all_to_all, rank 2 has 1 element for rank 1, which expects 2");
  expect_mismatch_error([&] { ranks().rotate(floats(count), floats(2)); },
                        "in rotate, rank 2 has 0 elements for rank 3, which expects 2");
}

INSTANTIATE_TEST_SUITE_P(Backends, Disagreement, testing::Values("mpi", "staged", "nccl"),
                         [](const auto& instance) { return instance.param; });

}  // namespace
}  // namespace lockstep
