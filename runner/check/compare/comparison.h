#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "cases/case.h"
#include "compare/align.h"
#include "compare/outcome.h"
#include "compare/padding.h"
#include "compare/rules.h"

namespace lockstep {

// A finished run's taps, each whole and for one sample.
class StoredTaps {
 public:
  virtual ~StoredTaps() = default;

  virtual const std::vector<std::string>& order() const = 0;
  virtual std::optional<Array> tap(int64_t sample, const std::string& name) = 0;
  // What a reference's PaddingFinder found.
  virtual const PaddingMap& padding() const {
    static const PaddingMap none;
    return none;
  }
};

// One forward's tap, sample by sample.
struct JudgedRows {
  std::vector<TapRow> rows;
  // For each row: the ranks that it diverges on, if it does.
  std::vector<std::vector<int>> ranks;
  // Whether all of its samples could be mapped onto the reference.
  bool are_mapped = false;
};

// Judges a variant's taps as they arrive, in any order, and keeps only their figures.
class Comparison {
 public:
  struct Terms {
    Check check;
    // What the reference computes in.
    DType dtype = DType::float32;
    int64_t samples = 1;
    // The case's `taps` globs, to report those that match nothing.
    std::vector<std::string> tap_globs;
    // Whether the two sides may call a module a different number of times, as Python code may.
    bool calls_may_differ = false;
    // What the variant computes in, if not in `dtype`.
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
  Comparison(Terms terms, StoredTaps& reference, StoredTaps* oracle);

  // `piece` is any one of the pieces that `assembly` was made from. Returns whether all of its samples
  // could be mapped onto the reference.
  bool add(const TapPiece& piece, const Assembly& assembly);
  // The two halves of add(), so that another rank's comparison can do the measuring.
  JudgedRows assess(const TapPiece& piece, const Assembly& assembly);
  void enter(const JudgedRows& judged);
  // In order(). A tap that only the variant has gets its place here, or when it is first added.
  size_t place_of(const std::string& tap);
  // What add() would find, without a record of it.
  Fit fit(const TapPiece& piece, const Assembly& assembly) const;

  // Whether add() found a divergence in these samples of a tap, which finish() may yet dismiss.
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

  // If the row diverges, `at_fault` is narrowed to the ranks that it does so on.
  TapRow judge(const TapPiece& piece, const Assembly& assembly, int64_t sample,
               std::vector<int>* at_fault) const;
  void dismiss_doubtful_divergences();
  std::optional<Divergence> first_divergence() const;
  bool is_ignored(const std::string& tap) const;
  void add_missing_rows();
  void excuse_compiled_taps();
  void count_taps(Outcome& outcome) const;

  Terms terms_;
  StoredTaps& reference_;
  StoredTaps* oracle_;
  std::vector<std::string> order_;
  std::unordered_map<std::string, size_t> places_;
  std::map<Key, TapRow> rows_;
  // The rows that diverge, with their ranks.
  std::map<Key, std::vector<int>> diverged_;
};

}  // namespace lockstep
