#pragma once

// `lockstep diff`: compares the tensors of two runs, or of two files, called A and B. A is the reference.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cases/check.h"
#include "compare/figures.h"
#include "results/saved_run.h"
#include "store/digest.h"
#include "terminal/style.h"

namespace lockstep {

struct DiffOptions {
  // The rule and its tolerances. Tensors that match its `ignore` are skipped.
  Check check;
  // Globs of the tensors to compare; empty for all.
  std::vector<std::string> taps;
  std::optional<int64_t> sample;
};

struct TensorDiff {
  // Only the first three mean that the tensor was compared.
  enum class State : uint8_t {
    identical,
    close,
    differs,
    only_in_a,
    only_in_b,
    not_kept,
    inconclusive,
    unreadable
  };

  TensorKey key;
  State state = State::identical;
  Figures figures;
  std::string note;
  // The number of elements that were skipped as padding.
  int64_t padded = 0;
};

struct FileDiff {
  // The id of the combination, twin or reference. Empty when two files are compared.
  std::string id;
  bool has_samples = false;
  // In A's order, then those that only B has.
  std::vector<TensorDiff> tensors;
  // The names of the inputs that differ.
  std::vector<std::string> inputs;
  // The reason why the file could not be compared at all, or "".
  std::string problem;
};

// Throws InputError if a file cannot be opened. A tensor that cannot be read gets the state `unreadable`.
FileDiff diff_files(const std::filesystem::path& a, const std::filesystem::path& b,
                    const std::optional<std::filesystem::path>& oracle, const DiffOptions& options);
// Compares every reference, twin and combination whose id matches a glob in `only`, or all if `only` is
// empty. `calibrated` uses A's oracles.
std::vector<FileDiff> diff_runs(const SavedRun& a, const SavedRun& b, const std::vector<std::string>& only,
                                const DiffOptions& options);

// 0 if something was compared and all agreed, 1 if a tensor differs, and 3 if one was not compared.
int exit_code_for(const std::vector<FileDiff>& files);
std::string to_text(const std::vector<FileDiff>& files, Rule rule, const Style& style);
Json to_json(const std::vector<FileDiff>& files, Rule rule);

}  // namespace lockstep
