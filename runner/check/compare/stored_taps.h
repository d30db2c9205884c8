#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compare/padding.h"
#include "core/array.h"
#include "core/json.h"

namespace lockstep {

// What the other runs must know to repeat the reference's backward.
struct BackwardNotes {
  // The outputs that get a gradient, with their shape for one sample. {-1} if that varies with the sample.
  std::map<std::string, Shape> outputs;
  PaddingMap output_padding;
  // True if the gradients of a batch are the sums of those of its samples, each of which ran alone.
  bool sums_samples = false;
  // For each name of a parameter: the name that its taps have. These differ for a tied parameter.
  std::map<std::string, std::string> parameters;
  // Of those, the ones that got a gradient or an update.
  std::set<std::string> trained;
  // The gradients in the order of the backward. It is stored as part of the order of taps.
  std::vector<std::string> order;
};

// What a run of a script or a recording has found out about it.
struct ScriptNotes {
  // Its models, by which its taps are named (see python/lockstep/script/names.py).
  Json models;
  // The names of its lockstep.tap() calls.
  std::set<std::string> own_taps;
  // For a model of which it calls only parts: the part that comes last, and the output that it stands for.
  std::map<std::string, std::string> results;
  // The modules that it compiled, inside which nothing is tapped.
  std::vector<std::string> compiled;
  // The digests of the arguments of its first call of a model.
  Json inputs;

  Json to_json() const;
  static ScriptNotes from_json(const Json& json);
};

// What the variants of a reference, an oracle or a jitter run need to know about it, besides its taps.
struct RunNotes {
  // As ForwardReport::structure, with the call names that taps use.
  Json structure;
  // True if the run has the outputs of a warm-up request.
  bool has_warm_up = false;
  // For a jitter run, by sample: the first tap from which the oracle is on another path than the reference,
  // because it chose other experts or tokens.
  std::map<int64_t, std::string> oracle_departs;
  // For an oracle, by sample: as ForwardReport::choices.
  using Choice = std::pair<std::string, uint64_t>;
  std::map<int64_t, std::vector<Choice>> choices;
  // For a Python reference: set if its outputs are single numbers that every sample shares, as a loss over
  // pairs of samples is. Only a value of the whole batch can then test a variant.
  std::string constant_output;
  BackwardNotes backward;
  // For a reference on one rank: as ForwardReport::weights, with the names of the model under test.
  Json weights;
  std::optional<ScriptNotes> script;
  // For a reference: as ForwardReport::steps, with the names of the model under test.
  Json steps;
  // For a jitter run: as StepOptions::overwrites, which its variants must then set too.
  bool overwrites_steps = false;
  // True if the run imported the file of `parallelize`, as every run of release 0.1 did.
  bool imports_parallelize = false;

  // By tap: its path in its module's result, such as "logvar", if that has a key.
  std::map<std::string, std::string> keys() const;
  Json to_json() const;
  // Null gives the default.
  static RunNotes from_json(const Json& json);
};

// Reads a finished run's taps, each assembled and for one sample.
class StoredTaps {
 public:
  virtual ~StoredTaps() = default;

  virtual const std::vector<std::string>& order() const = 0;
  virtual std::optional<Array> tap(int64_t sample, const std::string& name) = 0;
  // As tap(), but reads only the values that are used, unless it `verifies` them. Throws ShardUnreadable.
  virtual std::optional<Array> mapped_tap(int64_t sample, const std::string& name, bool /*verifies*/) {
    return tap(sample, name);
  }
  virtual std::optional<Array> warm_up_tap(int64_t /*sample*/, const std::string& /*name*/) {
    return std::nullopt;
  }
  // The values of a reference's parameter, if it has a gradient or an update.
  virtual std::optional<Array> weight(const std::string& /*name*/) const { return std::nullopt; }
  // Where the padding is in a reference's taps.
  virtual const PaddingMap& padding() const;
  virtual const RunNotes& notes() const;
};

// A run without taps, padding or notes.
class NoTaps final : public StoredTaps {
 public:
  const std::vector<std::string>& order() const override { return order_; }
  std::optional<Array> tap(int64_t /*sample*/, const std::string& /*name*/) override { return std::nullopt; }

 private:
  std::vector<std::string> order_;
};

// Taps that are held in memory, with the weights, padding and notes of `like`, which must outlive them.
class MemoryTaps final : public StoredTaps {
 public:
  explicit MemoryTaps(const StoredTaps& like) : like_(like) {}

  void put(int64_t sample, const std::string& name, Array values);

  const std::vector<std::string>& order() const override { return order_; }
  std::optional<Array> tap(int64_t sample, const std::string& name) override;
  std::optional<Array> weight(const std::string& name) const override { return like_.weight(name); }
  const PaddingMap& padding() const override { return like_.padding(); }
  const RunNotes& notes() const override { return like_.notes(); }

 private:
  const StoredTaps& like_;
  std::vector<std::string> order_;
  std::map<std::string, std::map<int64_t, Array>> values_;
};

// Presents the warm-up request of `run`, which must outlive it, as a run of its own.
class WarmUpTaps final : public StoredTaps {
 public:
  explicit WarmUpTaps(StoredTaps& run);

  const std::vector<std::string>& order() const override { return outputs_; }
  std::optional<Array> tap(int64_t sample, const std::string& name) override {
    return run_.warm_up_tap(sample, name);
  }
  const PaddingMap& padding() const override { return run_.padding(); }
  const RunNotes& notes() const override { return notes_; }

 private:
  StoredTaps& run_;
  RunNotes notes_;
  std::vector<std::string> outputs_;
};

}  // namespace lockstep
