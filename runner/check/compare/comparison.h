#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "cases/case.h"
#include "compare/assembly.h"
#include "compare/outcome.h"
#include "compare/padding.h"
#include "compare/rules.h"

namespace lockstep {

// Reads a finished run's taps, each assembled and for one sample.
class StoredTaps {
 public:
  virtual ~StoredTaps() = default;

  virtual const std::vector<std::string>& order() const = 0;
  virtual std::optional<Array> tap(int64_t sample, const std::string& name) = 0;
  // Where the padding is in a reference's taps.
  virtual const PaddingMap& padding() const {
    static const PaddingMap none;
    return none;
  }
};

// The comparison of one forward's tap, with a row for each sample.
struct JudgedRows {
  std::vector<TapRow> rows;
  // For each row: the ranks that it diverges on, if it does.
  std::vector<std::vector<int>> ranks;
  // True if all of its samples could be mapped onto the reference.
  bool are_mapped = false;
  // As in the Assembly.
  bool is_inferred = false;
  bool is_partial_sum = false;
};

// Compares a variant's assembled taps with the reference as they arrive, in any order. It keeps only the
// metrics.
class Comparison {
 public:
  struct Options {
    Check check;
    // The dtype that the reference computes in.
    DType dtype = DType::float32;
    int64_t samples = 1;
    // The case's `taps` globs, to report those that match nothing.
    std::vector<std::string> tap_globs;
    // True if the two sides may call a module a different number of times, as Python code may.
    bool calls_may_differ = false;
    // The variant's, if it differs from `dtype`.
    std::optional<DType> variant_dtype;
    // The `compile` entries of both sides' patches.
    std::vector<std::string> compiled;
  };

  // How well an assembly matches the reference.
  struct Fit {
    bool agrees = false;
    double error = 0;
  };

  // `oracle` may be null where the rule needs none.
  Comparison(Options options, StoredTaps& reference, StoredTaps* oracle);

  // assess() measures a tap and enter() records the result, so that another rank can do the measuring.
  // `piece` is any one of the pieces that `assembly` was made from.
  JudgedRows assess(const TapPiece& piece, const Assembly& assembly);
  void enter(const JudgedRows& judged);
  // The tap's index in order(). A tap that only the variant has is appended on first use.
  size_t place_of(const std::string& tap);
  // Compares as assess() does, but records nothing.
  Fit fit(const TapPiece& piece, const Assembly& assembly) const;

  // True if these samples of a tap have diverged. finish() may still dismiss that.
  bool has_diverged(const std::string& tap, Range samples) const;

  // Call once, after the last tap.
  Outcome finish();
  // The reference's order, then the taps that only the variant has.
  const std::vector<std::string>& order() const { return order_; }
  // In order(), then by sample.
  std::vector<TapRow> rows() const;

 private:
  // A tap's place in order_, and a sample.
  using Key = std::pair<size_t, int64_t>;

  // If the row diverges, `at_fault` is narrowed to the ranks whose pieces are wrong.
  TapRow compare_sample(const TapPiece& piece, const Assembly& assembly, int64_t sample,
                        std::vector<int>* at_fault) const;
  void dismiss_doubtful_divergences();
  std::optional<Divergence> first_divergence() const;
  bool is_ignored(const std::string& tap) const;
  void add_missing_rows();
  void ignore_compiled_taps();
  void count_taps(Outcome& outcome) const;

  Options options_;
  StoredTaps& reference_;
  StoredTaps* oracle_;
  std::vector<std::string> order_;
  std::unordered_map<std::string, size_t> places_;
  std::map<Key, TapRow> rows_;
  // The rows whose placement was inferred, and those that were inferred to be partial sums.
  std::set<Key> inferred_;
  std::set<Key> partial_sums_;
  // The rows that diverge, with their ranks.
  std::map<Key, std::vector<int>> diverged_;
};

}  // namespace lockstep
