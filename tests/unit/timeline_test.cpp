#include "perf/timeline.h"

#include <gtest/gtest.h>

#include "perf/operator_totals.h"
#include "unit/scratch_folder.h"

namespace lockstep {
namespace {

// In the form that PyTorch's profiler saves on CUDA. The kernels run after their operators have returned.
Timeline timeline_on_gpu() {
  return timeline_of(Json::parse(R"json({"traceEvents": [
    {"ph": "X", "cat": "kernel", "name": "gemm", "tid": 7, "ts": 150, "dur": 1000, "args": {"External id": 3}},
    {"ph": "X", "cat": "gpu_memset", "name": "Memset (Device)", "tid": 7, "ts": 140, "dur": 5, "args": {"External id": 3}},
    {"ph": "X", "cat": "kernel", "name": "elementwise", "tid": 7, "ts": 1200, "dur": 300, "args": {"External id": 4}},
    {"ph": "X", "cat": "kernel", "name": "own_kernel", "tid": 7, "ts": 1500, "dur": 200, "args": {}},
    {"ph": "X", "cat": "kernel", "name": "ncclDevKernel_AllReduce(args)", "tid": 9, "ts": 1700, "dur": 400, "args": {}},
    {"ph": "X", "cat": "gpu_user_annotation", "name": "module:blocks.0.up", "tid": 7, "ts": 140, "dur": 1010},
    {"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "tid": 1, "ts": 125, "dur": 4, "args": {"External id": 3}},
    {"ph": "X", "cat": "user_annotation", "name": "module:blocks.0.up", "tid": 1, "ts": 100, "dur": 50, "args": {"External id": 1}},
    {"ph": "X", "cat": "cpu_op", "name": "aten::linear", "tid": 1, "ts": 110, "dur": 30, "args": {"External id": 2}},
    {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "tid": 1, "ts": 120, "dur": 10,
     "args": {"External id": 3, "Input Dims": [[2, 3], [3, 5]], "Input type": ["c10::Half", "c10::Half"]}},
    {"ph": "X", "cat": "cpu_op", "name": "aten::gelu", "tid": 1, "ts": 160, "dur": 10, "args": {"External id": 4}},
    {"ph": "i", "name": "[memory]", "ts": 111, "args": {"Device Type": 1, "Addr": 8, "Bytes": -4096}},
    {"ph": "i", "name": "[memory]", "ts": 121, "args": {"Device Type": 1, "Addr": 16, "Bytes": 512}},
    {"ph": "i", "name": "[memory]", "ts": 165, "args": {"Device Type": 1, "Addr": 16, "Bytes": -512}},
    {"ph": "i", "name": "[memory]", "ts": 161, "args": {"Device Type": 1, "Addr": 32, "Bytes": 1024}},
    {"ph": "i", "name": "[memory]", "ts": 162, "args": {"Device Type": 0, "Addr": 64, "Bytes": 4}}]})json"));
}

TEST(ProfilerTimeline, CountsOuterOperatorsKernelsAndOnlyNewMemory) {
  const Timeline timeline = timeline_on_gpu();
  EXPECT_EQ(timeline.operator_calls(), 2);
  EXPECT_EQ(timeline.kernel_launches(), 4);
  EXPECT_EQ(timeline.peak_gpu_bytes, 1536);
  EXPECT_EQ(timeline.peak_host_bytes, 4);
}

TEST(ProfilerTimeline, OnAGpuAnOperatorHasTheTimeOfItsKernels) {
  const OperatorTotals totals = operator_totals({timeline_on_gpu(), timeline_on_gpu()}, true);
  ASSERT_EQ(totals.operators.size(), 1);
  EXPECT_EQ(totals.operators[0].calls, 2);
  EXPECT_DOUBLE_EQ(totals.operators[0].ms, 1.005);
  EXPECT_EQ(totals.operators[0].cost.dtype, "float16");
  const decltype(totals.flops_by_module) modules{{"blocks", 120}, {"blocks.0", 120}, {"blocks.0.up", 120}};
  EXPECT_EQ(totals.flops_by_module, modules);

  ASSERT_EQ(totals.others.size(), 3);
  EXPECT_EQ(totals.others[0].name, "aten::gelu");
  EXPECT_DOUBLE_EQ(totals.others[0].ms, 0.3);
  EXPECT_EQ(totals.others[1].name, "own_kernel");
  ASSERT_EQ(totals.collectives.size(), 1);
  EXPECT_EQ(totals.collectives[0].name, "ncclDevKernel_AllReduce");
  EXPECT_DOUBLE_EQ(totals.collectives[0].ms, 0.4);
}

TEST(ProfilerTimeline, ParsesATraceWithNonFiniteNumbers) {
  const ScratchFolder folder;
  const auto file = folder.write("trace.json", R"({"traceEvents": [
    {"ph": "X", "cat": "kernel", "name": "k", "ts": 0, "dur": 1, "args": {"blocks per SM": inf, "warps": -nan}}]})");
  EXPECT_EQ(read_timeline(file).kernel_launches(), 1);
}

TEST(ProfilerTimeline, ARedispatchedOperatorCountsOnlyTheInnerCall) {
  const OperatorTotals totals = operator_totals({timeline_of(Json::parse(R"({"traceEvents": [
    {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "tid": 1, "ts": 0, "dur": 10,
     "args": {"Input Dims": [[2, 3], [3, 8]], "Input type": ["float", "float"]}},
    {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "tid": 1, "ts": 2, "dur": 5,
     "args": {"Input Dims": [[2, 3], [3, 4]], "Input type": ["float", "float"]}}]})"))},
                                                false);
  EXPECT_EQ(totals.flops, 2 * 2 * 3 * 4);
}

}  // namespace
}  // namespace lockstep
