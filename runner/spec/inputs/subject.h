#pragma once

// The interface between the rank loop and a model under test, whether built-in or Python.

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>

#include "core/failure_cause.h"
#include "core/placement.h"
#include "inputs/inputs.h"

namespace lockstep {

// Receives the taps of a forward. Every rank of a combination has one.
class TapSink {
 public:
  virtual ~TapSink() = default;

  // Called before add(), so that unwanted taps are never copied.
  virtual bool wants(std::string_view tap) const = 0;
  // True if wants() is true of every tap, so that a subject need not ask.
  virtual bool wants_all() const { return false; }
  // May block until the other ranks' sinks catch up.
  virtual void add(TapPiece piece) = 0;
  // A subject calls this periodically while it waits for another process. It synchronises the ranks, so that
  // they can add() different taps and still learn of each other's failures.
  virtual void meet_peers() {}

  // The methods below are for jitter and `lockstep explain`. The last two are called only if intervenes() is
  // true.
  virtual bool intervenes() const { return false; }
  // True if a value inside a module, such as "blocks.0.attn[keys]", should be tapped too.
  virtual bool probes(std::string_view /*tap*/) const { return false; }
  // Returns a tensor of the same shape and dtype to replace `piece` in the forward, or nullopt to keep it.
  virtual std::optional<Array> substitute(const TapPiece& /*piece*/) { return std::nullopt; }
  // True if substitute() is for the inputs of a loop's steps too.
  virtual bool substitutes_step_inputs() const { return false; }
};

// For a case with `backward`. Its step, if it has one, always runs the backward.
struct BackwardOptions {
  bool runs = false;
  // True to tap the gradients of modules and inputs, and to list the parameters.
  bool is_tapped = false;
  // True to add to the gradients of the forward before.
  bool accumulates = false;
  // Returns the gradient from which the backward starts, or nothing for zeros. The piece has only the
  // output's shape, and no values.
  std::function<std::optional<Array>(const TapPiece&)> output_gradient;
};

// One rank's parameter after a backward.
struct ListedParameter {
  // A tied parameter has several.
  std::vector<std::string> names;
  Shape shape;
  bool has_gradient = false;
  bool has_update = false;
  // True if the rank called a module that holds it, and if such a module has no submodules.
  bool was_called = false;
  bool is_in_leaf = false;
  // The layout axes over which its gradient is declared to be a partial sum.
  std::vector<std::string> summed_axes;
  // The number of ranks over which its gradient may have been averaged.
  int averaged_over = 1;
};

// The values of a parameter before the backward, and its gradient and update if it has them.
struct ParameterValues {
  Array weight;
  std::optional<Array> gradient;
  std::optional<Array> update;
};

// For a case with `steps`: what the calls of its loop go on with. See python/lockstep/worker/steps.py.
struct StepOptions {
  enum class Mode : uint8_t {
    // Their own inputs.
    free,
    // The reference's inputs of the same call. For the reference's own code on one sample.
    same_call,
    // The nearest of the reference's inputs, if it is within rounding.
    nearest
  };
  struct Input {
    Array values;
    // The largest relative error that may be rounding.
    double limit = 0;
  };

  Mode mode = Mode::free;
  // The reference's ForwardReport::steps, or null if this is the reference.
  Json reference;
  // Takes a sample and the name of a tap.
  std::function<std::optional<Input>(int64_t, const std::string&)> input;
  // True to leave those values in the loop's own tensors after the call, so that its state is replaced too.
  bool overwrites = false;
  bool is_warm_up = false;
};

struct ForwardOptions {
  // Null to record no taps.
  TapSink* taps = nullptr;
  bool record_operators = false;
  // The remaining fields concern only Python models.
  // Replaces the combination's seed for an inputs function.
  std::optional<int64_t> input_seed;
  // If not empty, replaces the batch's samples for an inputs function.
  std::vector<int64_t> input_samples;
  // The reference's ForwardReport::structure, by which the parts of each result are named.
  Json structure;
  // How near ties are handled (see python/lockstep/worker/choices.py), or null to leave them alone.
  Json choices;
  BackwardOptions backward;
  bool digests_weights = false;
  StepOptions steps;
  bool lists_changed_state = false;
  // For `lockstep explain`: which operators to save (see python/lockstep/lines/tracer.py), or null.
  Json trace;
};

struct ForwardReport {
  int64_t collectives = 0;
  // A hash of the operators that ran and of their inputs' shapes and dtypes. Set only with
  // `record_operators`.
  uint64_t operators = 0;
  // The remaining fields concern only Python models.
  // A hash of the weights and of the result. Set only with `record_operators`.
  uint64_t values = 0;
  // For each module call that returned more than a bare tensor: its lists and mappings, with the suffix of a
  // tap's name in place of each tensor.
  Json structure;
  // The parts of the model's result that cannot be compared.
  std::vector<std::string> left_out;
  // With ForwardOptions::choices: for each operator that chose, the tap before it and a hash of its choice;
  // and how many choices were replaced.
  std::vector<std::pair<std::string, uint64_t>> choices;
  int64_t flipped = 0;
  // The last tap before the first of those, or "".
  std::string tap_before_flip;
  // True if choices were listed or recorded, and a cast to integers or to a coarse float overflowed.
  bool overflows = false;
  // True if a recorded choice has too few scores for one jittered forward to measure their noise.
  bool has_few_scores = false;
  // For any model: the layout axes along which this rank communicated.
  std::set<std::string> axes_used;
  // After a tapped backward: the parameters, and the names of all gradients in the order of the backward.
  std::vector<ListedParameter> parameters;
  std::vector<std::string> backward_order;
  // With `digests_weights`: this rank's weights before the forward (see compare/weight_digests.h).
  Json weights;
  // For a script: its last message (see python/lockstep/script/command.py), with the digests of its `inputs`.
  Json script;
  // With `steps`: the calls of the loop (see compare/step_index.h), and the largest relative error of an
  // input that was replaced.
  Json steps;
  double step_drift = 0;
  // The number of calls of all modules, in a forward that has taps.
  int64_t module_calls = 0;
  // With `lists_changed_state`: the buffers and attributes that the forward changed.
  std::vector<std::string> changed_state;
};

// Thrown when a model in another process raises an exception, or that process dies. The other ranks are still
// responsive, so the failure can be reported to them.
class SubjectFailed : public std::runtime_error {
 public:
  SubjectFailed(const std::string& reason, bool died, FailureCause cause = FailureCause::other)
      : std::runtime_error(reason), died_(died), cause_(cause) {}
  bool died() const { return died_; }
  FailureCause cause() const { return cause_; }

 private:
  bool died_;
  FailureCause cause_;
};

// One rank's part of a model, with its weights loaded and its patches and layout applied.
class Subject {
 public:
  virtual ~Subject() = default;

  virtual ForwardReport forward(const Batch& batch, const ForwardOptions& options) = 0;
  // Returns the inputs of one sample, for a subject that generates its own inputs.
  virtual Batch own_inputs(int64_t sample) { return {{sample, sample + 1}}; }
  // Reads an entry of the latest ForwardReport::parameters. It does not wait for any other rank.
  virtual ParameterValues parameter(size_t /*index*/) { return {}; }
  // Describes the process that runs the model, if it is not this one, for run.json. Valid after a forward.
  virtual Json about() const { return {}; }
};

}  // namespace lockstep
