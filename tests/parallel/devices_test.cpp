#include "comm/devices.h"

#include <ATen/ATen.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/error.h"
#include "parallel/ranks.h"
#include "rank/backends.h"
#include "rank/builtin/numerics.h"
#include "rank/collective_checks.h"
#include "rank/out_of_memory.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Optional;
using testing::ThrowsMessage;

// A rank that sees one GPU per letter.
RankView seeing(const std::string& letters, const std::string& host = "a") {
  RankView view{host, {{}, "no driver"}};
  for (const char letter : letters) {
    view.visible.gpus.push_back({static_cast<int>(view.visible.gpus.size()), "", host + letter, {letter}});
  }
  return view;
}

std::vector<std::string> assigned_gpus(const std::vector<RankView>& ranks) {
  std::vector<std::string> gpus;
  for (const GpuAssignment& assignment : bind_ranks("cuda", ranks).seats)
    gpus.push_back(assignment.gpu.uuid + std::to_string(assignment.gpu.index));
  return gpus;
}

std::string_view backend_of(const std::vector<RankView>& ranks, bool has_nccl = true) {
  return backend_name(bind_ranks("auto", ranks).seats, has_nccl);
}

TEST(Binding, FollowsTheLocalRankAndWrapsAround) {
  EXPECT_THAT(assigned_gpus({seeing("XY"), seeing("XY", "b"), seeing("XY"), seeing("XY", "b"), seeing("XY")}),
              ElementsAre("aX0", "bX0", "aY1", "bY1", "aX0"));
}

TEST(Binding, SpreadsRanksThatSeeDifferentGpus) {
  EXPECT_THAT(assigned_gpus({seeing("X"), seeing("Y")}), ElementsAre("aX0", "aY0"));
  EXPECT_THAT(assigned_gpus({seeing("WX"), seeing("YZ"), seeing("WX"), seeing("YZ")}),
              ElementsAre("aW0", "aY0", "aX1", "aZ1"));
}

TEST(Binding, UsesNcclOnlyIfNoGpuIsShared) {
  EXPECT_EQ(backend_of({seeing("X"), seeing("Y"), seeing("X", "b")}), "nccl");
  EXPECT_EQ(backend_of({seeing("X"), seeing("Y")}, false), "staged");
  EXPECT_EQ(backend_of({seeing("X"), seeing("X")}), "staged");
  EXPECT_EQ(backend_of({seeing("XY"), seeing("XY"), seeing("XY")}), "nccl+staged");
  EXPECT_EQ(backend_of({seeing("X"), seeing("")}), "mpi");
}

TEST(Binding, DetectsASharedGpuByUuidOrBus) {
  RankView in_a_container = seeing("X");
  in_a_container.host = "container";
  EXPECT_EQ(backend_of({seeing("X"), in_a_container}), "staged");
  RankView on_a_slice = seeing("X");
  on_a_slice.visible.gpus[0].uuid = "slice";
  EXPECT_EQ(backend_of({seeing("X"), on_a_slice}), "staged");
}

TEST(Binding, UsesTheCpuWhenAsked) {
  const Binding binding = bind_ranks("cpu", {seeing("X")});
  EXPECT_TRUE(binding.seats.empty());
  EXPECT_EQ(binding.why_cpu, "");
}

TEST(Devices, OneRankWithoutAGpuDecidesForAll) {
  const VisibleGpus visible = seeing(world().rank() == 2 ? "" : "X").visible;
  const std::string problem = "rank 2 on " + World::host() + " has no GPU: no driver";
  const Devices devices(world(), "auto", visible);
  EXPECT_EQ(devices.gpu(), nullptr);
  EXPECT_EQ(devices.environment()["why_cpu"], problem);
  EXPECT_THAT([&] { Devices(world(), "cuda", visible); }, ThrowsMessage<InputError>(HasSubstr(problem)));
}

TEST(Devices, AreFoundOrTheirAbsenceIsExplained) {
  const VisibleGpus visible = find_gpus();
  EXPECT_NE(visible.gpus.empty(), visible.problem.empty());
}

TEST(Numerics, SetEverySwitchEachTime) {
  const at::Context& context = at::globalContext();
  const auto is_on = [](auto option) {
    // Later versions of LibTorch give an enum, whose first value allows the most.
    return std::is_enum_v<decltype(option)> ? option == decltype(option){} : option != decltype(option){};
  };
  for (const bool loose : {true, false}) {
    apply_numerics({.tf32 = loose, .deterministic = !loose});
    EXPECT_EQ(context.allowTF32CuBLAS(), loose);
    EXPECT_EQ(context.allowTF32CuDNN(), loose);
    EXPECT_EQ(is_on(context.allowFP16ReductionCuBLAS()), loose);
    EXPECT_EQ(is_on(context.allowBF16ReductionCuBLAS()), loose);
    EXPECT_EQ(context.deterministicAlgorithms(), !loose);
    EXPECT_EQ(context.deterministicCuDNN(), !loose);
  }
}

std::optional<std::string> advice_after(const std::function<void()>& step, const Run& run) {
  try {
    step();
  } catch (const std::exception& error) {
    return out_of_memory_advice(failure_cause_of(error), run);
  }
  return "it did not throw";
}

TEST(OutOfMemory, IsDistinguishedFromOtherErrorsAndGetsAdvice) {
  built_in_backend();
  const auto host = [] { at::empty({int64_t{1} << 60}, at::kByte); };
  const auto gpu = [] { TORCH_CHECK_WITH(OutOfMemoryError, false, "tried to allocate 2 GiB"); };
  lockstep::Run run;
  run.cell.batch = 2;
  EXPECT_THAT(advice_after(host, run), Optional(HasSubstr("out of host memory; try a smaller batch")));
  run.cell.batch = 1;
  EXPECT_THAT(advice_after(gpu, run), Optional(HasSubstr("out of GPU memory; try a layout")));
  run.role = Role::oracle;
  EXPECT_THAT(advice_after(gpu, run), Optional(HasSubstr("`reference: {device: cpu}`")));
  EXPECT_THAT(advice_after(host, run), Optional(testing::Not(HasSubstr("device: cpu"))));
  EXPECT_EQ(advice_after([] { at::mm(at::ones({2, 3}), at::ones({2, 3})); }, run), std::nullopt);
}

// A communicator that flips one bit in the last bfloat16 element that rank 2 receives.
class CorruptingCommunicator final : public Communicator {
 public:
  int rank() const override { return inner_.rank(); }
  int size() const override { return inner_.size(); }
  void all_reduce(Buffer values) override {
    inner_.all_reduce(values);
    corrupt(values);
  }
  void reduce_scatter(Buffer all, const Counts& counts, Buffer mine) override {
    inner_.reduce_scatter(all, counts, mine);
    corrupt(mine);
  }
  void all_gather(Buffer mine, Buffer all, const Counts& counts) override {
    inner_.all_gather(mine, all, counts);
    corrupt(all);
  }
  void all_to_all(Buffer outgoing, const Counts& sent, Buffer incoming, const Counts& received) override {
    inner_.all_to_all(outgoing, sent, incoming, received);
    corrupt(incoming);
  }
  std::unique_ptr<Transfer> rotate(Buffer outgoing, Buffer incoming) override {
    std::unique_ptr<Transfer> transfer = inner_.rotate(outgoing, incoming);
    transfer->wait();
    corrupt(incoming);
    return transfer;
  }

 private:
  void corrupt(Buffer result) const {
    if (rank() != 2 || result.dtype != DType::bfloat16 || result.count == 0) return;
    static_cast<uint16_t*>(result.data)[result.count - 1] ^= 1U;
  }

  Communicator& inner_ = communicator_of(run_group_of(kRanks));
};

TEST(HealthChecks, NoticeOneWrongBitInEachCollective) {
  CorruptingCommunicator corrupting;
  for (const std::string_view name : kCollectives) {
    EXPECT_EQ(check_collective(name, corrupting, false),
              world().rank() == 2 ? "wrong values in bfloat16 with equal parts" : "")
        << name;
  }
}

}  // namespace
}  // namespace lockstep
