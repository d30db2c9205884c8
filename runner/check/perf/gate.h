#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "perf/parity.h"
#include "perf/request.h"
#include "terminal/style.h"

namespace lockstep {

// What was measured of one module on one side.
struct GatedSide {
  Outputs first;
  // Of its last call, if those differ.
  std::optional<Outputs> last;
  // The inputs that either of those calls changed.
  std::set<int64_t> overwritten;
  std::vector<double> seconds;
  std::optional<GpuPeaks> gpu_peaks;
  // From a call under the profiler.
  int64_t peak_bytes = 0;
  int64_t operator_calls = 0;
  int64_t kernel_launches = 0;
  std::vector<std::string> signature;
};

struct GatedModule {
  std::string name;
  // Why it could not be replayed. The rest is then empty.
  std::string refusal;
  Outputs captured;
  GatedSide baseline;
  GatedSide candidate;
  Outputs oracle;
  // The candidate against the baseline in float32.
  std::optional<Parity> twin;

  GatedSide& of(Side side) { return side == Side::baseline ? baseline : candidate; }
};

struct GateMeasurements {
  std::vector<GatedModule> modules;
  bool on_gpu = false;
  // Why the float32 twin, where one is due, says nothing.
  std::string twin_caveat;
  Json about;
};

// `batch` is the one that `bench` gives its specimens. Throws InputError for a glob or a capture that does
// not suit the model, and whatever the model throws.
GateMeasurements measure_gate(const Case& test_case, const BenchmarkRequest& request, const Batch& batch,
                              const Workbench& bench);

// Without an oracle, for a model of `dtype`.
ParityBaseline gate_yardstick(const Case& test_case, const BenchmarkRequest& request, DType dtype);

Json gated_side_json(const GatedSide& side, bool on_gpu);

// Judges, as a pure function. The result is as schemas/gate.schema.json has it.
Json gate_json(const Case& test_case, const BenchmarkRequest& request, const GateMeasurements& measured);
std::string gate_text(const Json& gate, const Style& style);

}  // namespace lockstep
