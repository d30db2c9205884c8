#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>

#include "comm/devices.h"
#include "comm/nccl_communicator.h"
#include "parallel/ranks.h"
#include "stand_in/stand_in.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using stand_in::Fault;
using stand_in::machine;
using testing::HasSubstr;
using testing::ThrowsMessage;

auto fails_with(const std::string& words) { return ThrowsMessage<std::runtime_error>(HasSubstr(words)); }

class StandIn : public testing::Test {
 protected:
  ~StandIn() override {
    machine().fault = Fault::none;
    set_nccl_timeout(10min);
  }

  std::unique_ptr<Communicator> connect(const std::vector<int>& members = {0, 1, 2, 3}) const {
    return devices_.connect(duplicate_world()->subset(members));
  }

  static void hang(Fault fault) {
    machine().fault = fault;
    set_nccl_timeout(50ms);
  }

  const int rank_ = world().rank();
  Devices devices_{world(), "auto", find_gpus()};
  const int communicators_ = machine().communicators;
  std::shared_ptr<std::byte> memory_ = allocate_on_gpu(16);
  const Buffer first_{memory_.get(), 2, DType::float32};
  const Buffer second_{memory_.get() + 8, 2, DType::float32};
};

TEST_F(StandIn, EachRankTakesTheGpuOfItsLocalRank) {
  EXPECT_EQ(machine().current_gpu, world().local_rank());
  const Json environment = devices_.environment();
  EXPECT_EQ(environment["device"], "cuda:" + std::to_string(rank_));
  EXPECT_EQ(environment["gpu"]["uuid"], "GPU-00000000-0000-0000-0000-0000000000a" + std::to_string(rank_));
  EXPECT_EQ(environment["backend"], "nccl");
  EXPECT_EQ(environment["nccl"], "2.14.3");
}

TEST_F(StandIn, OnlyCommunicatorsThatShareAGpuAreStaged) {
  VisibleGpus two = find_gpus();
  two.gpus.resize(2);
  devices_ = Devices(world(), "cuda", two);
  EXPECT_EQ(devices_.environment()["backend"], "nccl+staged");

  const auto on_one_gpu = connect({rank_ % 2, (rank_ % 2) + 2});
  const auto everyone = connect();
  EXPECT_EQ(machine().communicators, communicators_);
  const auto on_two_gpus = connect({rank_ / 2 * 2, (rank_ / 2 * 2) + 1});
  EXPECT_EQ(machine().communicators, communicators_ + 1);
}

TEST_F(StandIn, AGroupKnowsWhetherItsRanksShareAGpu) {
  VisibleGpus two = find_gpus();
  two.gpus.resize(2);
  devices_ = Devices(world(), "cuda", two);
  EXPECT_FALSE(devices_.share_a_gpu(run_group_of(2)));
  EXPECT_TRUE(devices_.share_a_gpu(run_group_of(4)));
}

TEST_F(StandIn, ARankThatNeedsNoContextLeavesTheGpuToItsWorker) {
  machine().current_gpu = -1;
  const Devices devices(world(), "cuda", find_gpus(), /*needs_context=*/false);
  EXPECT_EQ(devices.gpu()->index, rank_);
  EXPECT_EQ(machine().current_gpu, -1);
}

TEST_F(StandIn, OneBusyGpuStopsEveryRank) {
  if (rank_ == 2) machine().fault = Fault::gpu_is_busy;
  EXPECT_THAT([] { Devices(world(), "auto", find_gpus()); },
              fails_with("cannot use GPU 2: CUDA error: busy"));
}

TEST_F(StandIn, RotateReturnsBeforeItsTransferAndDestroyingItWaits) {
  const auto ranks = connect();
  const int before = machine().groups_run;
  std::unique_ptr<Transfer> transfer = ranks->rotate(first_, second_);
  EXPECT_EQ(machine().groups_run, before);
  transfer.reset();
  EXPECT_EQ(machine().groups_run, before + 1);
}

TEST_F(StandIn, StartUpTimesOut) {
  hang(Fault::start_up_hangs);
  EXPECT_THAT([&] { connect(); }, fails_with("NCCL start-up failed: no answer within 0.05 s"));
  EXPECT_EQ(machine().communicators, communicators_);
}

TEST_F(StandIn, EveryCollectiveTimesOut) {
  const Counts ones(kRanks, 1);
  const Buffer all{memory_.get(), kRanks, DType::float32};
  const Buffer one{memory_.get(), 1, DType::float32};
  const std::vector<std::pair<std::string, std::function<void(Communicator&)>>> calls{
      {"all_reduce", [&](Communicator& ranks) { ranks.all_reduce(all); }},
      {"reduce_scatter", [&](Communicator& ranks) { ranks.reduce_scatter(all, ones, one); }},
      {"all_gather", [&](Communicator& ranks) { ranks.all_gather(one, all, ones); }},
      {"all_to_all", [&](Communicator& ranks) { ranks.all_to_all(all, ones, all, ones); }},
      {"rotate", [&](Communicator& ranks) { ranks.rotate(first_, second_)->wait(); }}};
  for (const Fault fault : {Fault::enqueueing_hangs, Fault::kernel_hangs}) {
    for (const auto& call : calls) {
      set_nccl_timeout(10min);
      const auto ranks = connect();
      hang(fault);
      EXPECT_THAT([&] { call.second(*ranks); }, fails_with("NCCL " + call.first + " failed: no answer"));
      EXPECT_EQ(machine().communicators, communicators_) << "it was not aborted";
    }
  }
}

TEST_F(StandIn, AnAbandonedTransferThatHangsAbortsItsCommunicator) {
  const auto ranks = connect();
  std::unique_ptr<Transfer> transfer = ranks->rotate(first_, second_);
  hang(Fault::kernel_hangs);
  transfer.reset();
  EXPECT_THAT([&] { ranks->all_reduce(first_); }, fails_with("aborted after an earlier failure"));
}

TEST_F(StandIn, ATimeoutIsReportedEvenIfTheAbortBlocks) {
  const auto ranks = connect();
  hang(Fault::kernel_hangs);
  machine().abort_blocks = true;
  EXPECT_FALSE(nccl_is_stuck());
  EXPECT_THAT([&] { ranks->all_reduce(first_); }, fails_with("NCCL all_reduce failed: no answer"));
  EXPECT_TRUE(nccl_is_stuck());
  machine().abort_blocks = false;
  machine().abort_blocks.notify_all();
  EXPECT_TRUE(poll_sleeping([] { return !nccl_is_stuck(); }, 10min));
}

TEST_F(StandIn, AGroupReconnectsAfterAnAsynchronousError) {
  RunGroup& group = run_group_of(kRanks);
  const auto sum = [&] { group.communicator({0, 1, 2, 3}, &devices_).all_reduce(first_); };
  sum();
  machine().fault = Fault::peer_is_lost;
  EXPECT_THAT(sum, fails_with("NCCL all_reduce failed: peer lost"));
  EXPECT_TRUE(group.give_up("a peer was lost", 10min));
  machine().fault = Fault::none;
  EXPECT_NO_THROW(sum());
}

}  // namespace
}  // namespace lockstep
