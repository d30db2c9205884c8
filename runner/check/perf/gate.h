// `lockstep gate`: replays modules with a baseline and a candidate patch, and compares the two sides.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "perf/parity.h"
#include "perf/request.h"
#include "terminal/style.h"

namespace lockstep {

// The measurements of one module on one side.
struct GatedSide {
  Outputs first;
  // The outputs of the last call, if they differ from those of the first.
  std::optional<Outputs> last;
  // The indices of the inputs that either of those calls modified.
  std::set<int64_t> overwritten;
  ResultParts parts;
  std::vector<double> seconds;
  std::optional<GpuPeaks> gpu_peaks;
  // The remaining fields come from one call under the profiler.
  int64_t peak_bytes = 0;
  int64_t operator_calls = 0;
  int64_t kernel_launches = 0;
  std::vector<std::string> signature;
};

struct GatedModule {
  std::string name;
  // Empty if the module was replayed. Otherwise the fields below have no measurements.
  std::string why_not_replayed;
  Outputs captured;
  GatedSide baseline;
  GatedSide candidate;
  Outputs oracle;
  // The comparison of the candidate with the baseline in float32.
  std::optional<Parity> twin;
  // For an approximate candidate. The first is true if other seeds give the same request, and the
  // second if the result changed after other requests, although two fresh processes agree.
  bool repeats_request = false;
  bool keeps_state = false;

  GatedSide& of(Side side) { return side == Side::baseline ? baseline : candidate; }
};

struct GateMeasurements {
  std::vector<GatedModule> modules;
  bool on_gpu = false;
  // Why the modules were not checked in float32, if they should have been.
  std::string why_no_twin;
  Json about;
};

// `batch` is the input of the targets that `bench` loads. Throws InputError if a glob or a capture does not
// fit the model, and passes on the model's exceptions.
GateMeasurements measure_gate(const Case& test_case, const BenchmarkRequest& request, const Batch& batch,
                              const BenchmarkContext& bench);

// The criteria for a model of `dtype`. The caller adds the oracle.
ParityCriteria parity_criteria(const Case& test_case, const BenchmarkRequest& request, DType dtype);

// Judges the measurements. It is a pure function, and its result follows schemas/gate.schema.json.
Json gate_json(const Case& test_case, const BenchmarkRequest& request, const GateMeasurements& measured);
std::string gate_text(const Json& gate, const Style& style);

// Joins the gates of several settings of one cell. Each has its label under "setting", and at least one was
// measured. gate_text() takes the result too.
Json settings_json(const std::vector<Json>& gates);

}  // namespace lockstep
