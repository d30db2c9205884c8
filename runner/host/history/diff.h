#pragma once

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
  // Its `ignore` leaves tensors out.
  Check check;
  // Globs of the tensors to compare; empty for all.
  std::vector<std::string> taps;
  std::optional<int64_t> sample;
};

struct TensorDiff {
  // The first three were compared.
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
  // The elements that were left out as padding.
  int64_t padded = 0;
};

struct FileDiff {
  // The run's id, where runs are compared.
  std::string id;
  bool has_samples = false;
  // In A's order, then those that only B has.
  std::vector<TensorDiff> tensors;
  // The names of the inputs that differ.
  std::vector<std::string> inputs;
  // Why it could not be compared at all, or "".
  std::string problem;
};

// A stands as the reference. These throw InputError for a file that cannot be opened, and list what
// cannot be read in it.
FileDiff diff_files(const std::filesystem::path& a, const std::filesystem::path& b,
                    const std::optional<std::filesystem::path>& oracle, const DiffOptions& terms);
// Every reference, twin and combination whose id matches one of `only`, if that is not empty. Under
// `calibrated` the oracles are A's.
std::vector<FileDiff> diff_runs(const SavedRun& a, const SavedRun& b, const std::vector<std::string>& only,
                                const DiffOptions& terms);

// 0 if something was compared and all agreed, 1 if a tensor differs, and 3 if one was not compared.
int exit_code_for(const std::vector<FileDiff>& files);
std::string to_text(const std::vector<FileDiff>& files, Rule rule, const Style& style);
Json to_json(const std::vector<FileDiff>& files, Rule rule);

}  // namespace lockstep
