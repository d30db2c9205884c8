#include <ATen/Parallel.h>
#include <gtest/gtest.h>

#include <iostream>

#include "parallel/ranks.h"

namespace lockstep {
namespace {

World* running_world = nullptr;

// Ranks other than 0 print only their failures.
class FailurePrinter final : public testing::EmptyTestEventListener {
 public:
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (result.failed()) std::cerr << "rank " << world().rank() << ": " << result << '\n';
  }
};

}  // namespace

World& world() { return *running_world; }

}  // namespace lockstep

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  lockstep::World world;
  lockstep::running_world = &world;
  if (world.size() != lockstep::kRanks) {
    std::cerr << "these tests need `mpirun -n " << lockstep::kRanks << "`\n";
    return 2;
  }
  at::set_num_threads(1);
  if (world.rank() != 0) {
    testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(new lockstep::FailurePrinter);
  }
  return RUN_ALL_TESTS();
}
