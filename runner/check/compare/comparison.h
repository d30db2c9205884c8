#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "cases/case.h"
#include "compare/assembly.h"
#include "compare/outcome.h"
#include "compare/rules.h"
#include "compare/sharded_tap.h"
#include "compare/step_index.h"
#include "compare/stored_taps.h"

namespace lockstep {

// The comparison of one forward's tap, with a row for each sample.
struct JudgedRows {
  std::vector<TapRow> rows;
  // For each row: the ranks that it diverges on, if it does or may yet.
  std::vector<std::vector<int>> ranks;
  // True if all of its samples could be mapped onto the reference.
  bool are_mapped = false;
  // As in the Assembly.
  bool is_inferred = false;
  bool is_partial_sum = false;
  // Under `moved` and `incomplete`, a row that passes with a note fails if a later divergence may be its
  // doing.
  Doubt doubt = Doubt::none;
  DType dtype = DType::float32;
  // True if it is the first tap of its extent to leave out rows that match none of the reference's.
  bool has_filler = false;
  // For a gradient: the multiple of the reference's that it was taken to be. 0 if that differs between its
  // pieces.
  double scale = 1;
  // True for a parameter's gradient whose error cannot come from the gradients of modules.
  bool is_own_fault = false;

  bool is_suspect(size_t row) const {
    return (doubt == Doubt::moved || doubt == Doubt::incomplete) && !rows[row].note.empty();
  }
};

// A relative error from which on little is left of a gradient.
inline constexpr double kMostlyNoise = 0.5;
inline bool is_mostly_noise(const Figures& figures) {
  return figures.reference.mean_abs == 0 || figures.reference_error > kMostlyNoise;
}

struct SampleCheck;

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
    // True if the reference is another implementation, whose result may have other parts.
    bool is_other_model = false;
    // True for the warm-up request, which has only outputs.
    bool is_warm_up = false;
    // The case's dims, if the variant trims their padding.
    std::vector<Dim> trimmed;
    // True if the variant's calls are matched with the reference's by value.
    bool matches_calls = false;
    // True for recordings, which may come without a measure of their noise.
    bool may_lack_noise = false;
    // For an approximate patch. Its results are judged by this, and its other taps are only measured.
    std::optional<ErrorBudget> budget;
  };

  // How well an assembly matches the reference.
  struct Fit {
    bool agrees = false;
    double error = 0;
  };

  // `oracle` and `jitter` may be null.
  Comparison(Options options, StoredTaps& reference, StoredTaps* oracle, StoredTaps* jitter = nullptr);

  // assess() measures a tap and enter() records the result, so that another rank can do the measuring.
  // `piece` is any one of the pieces that `assembly` was made from.
  JudgedRows assess(const TapPiece& piece, const Assembly& assembly);
  // The same for an assembly from outline_of(). Returns nothing unless every sample clearly passes.
  std::optional<JudgedRows> assess_shards(const ShardedTap& tap, const TapPiece& piece,
                                          const Assembly& outline) const;
  // A row that has been entered already is replaced only by one that diverges.
  void enter(const JudgedRows& judged);
  // The tap's index in order(). A tap that only the variant has is appended on first use.
  size_t place_of(const std::string& tap);
  // Compares as assess() does, but records nothing.
  Fit fit(const TapPiece& piece, const Assembly& assembly) const;
  Fit fit(const std::vector<TapRow>& rows) const;

  // Makes a row that was entered as a pass diverge, for a reason that its figures don't show.
  void fail(const std::string& tap, int64_t sample, std::string note, int rank = 0);

  // True if these samples of a tap have diverged. finish() may still dismiss that.
  bool has_diverged(const std::string& tap, Range samples) const;
  // For a forward tap, gradients do not count.
  bool has_divergence_as_of(Phase phase) const;
  bool has_divergence_before(const std::string& tap) const;
  // True if a row has been entered for any of these samples.
  bool has_row(const std::string& tap, Range samples) const;

  // True for a tap of an approximate patch that its budget does not apply to.
  bool is_only_measured(const std::string& tap) const;
  // True for an input of a step that has only one value in the reference.
  bool is_timestep(const std::string& tap, int64_t sample) const;

  // Records that padding was cut from a tap before it was assessed.
  void note_padding() { has_cut_padding_ = true; }

  // Records that every rank has all rows of a script's output, and more.
  void note_long_output(const std::string& tap) { long_outputs_.push_back(tap); }
  // Takes what a script's run has found out, before finish().
  void finish_script(const ScriptNotes& own);

  // Lists `tap` under `what` in Basis::left_out.
  void note_left_out(const std::string& what, const std::string& tap) { left_out_[what].insert(tap); }

  // The tap in the oracle and in the jitter run, as far as they have it in this shape.
  std::vector<Array> noisy_copies(const TapPiece& tap) const;
  // The epsilon of the coarser of the dtypes that the two sides compute in.
  double epsilon() const {
    return std::max(epsilon_of(options_.dtype), epsilon_of(options_.variant_dtype.value_or(options_.dtype)));
  }
  bool is_coarse() const { return epsilon() > epsilon_of(DType::float32); }
  const Options& options() const { return options_; }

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
  std::optional<TapRow> pass_by_shards(const ShardedTap& tap, const TapPiece& piece, const Assembly& outline,
                                       int64_t sample) const;
  void choose_rule(SampleCheck& check, const Shape& shape) const;
  bool is_within_pooled_noise(const std::string& tap, const Figures& figures,
                              const Tolerance& tolerance) const;
  std::optional<double> ratio_to_neighbours(const std::string& tap, int64_t sample, const Figures& figures,
                                            const Tolerance& tolerance) const;
  double noise_of_sum(const std::string& tap, const Shape& shape) const;
  bool decides(const Key& key) const;
  void resolve_gradients();
  std::string context_of_gradient(const Key& first) const;
  std::string why_gradients_are_untested() const;
  void note_shared_rounding(const TapRow& row, DType dtype);
  void fail_missing_result_parts();
  void fail_many_flips();
  bool is_own_tap(const std::string& tap) const;
  bool is_result(const std::string& tap) const { return is_output(tap) || is_own_tap(tap); }
  void fail_misplaced_outputs();
  bool is_certain(const Key& key) const;
  bool may_excuse(const Key& key);
  void fail_short_moves();
  std::string why_script_is_untested() const;
  bool has_oracle_departed(const std::string& tap, int64_t sample) const;
  bool differs_by_ties(const std::string& tap, int64_t sample, const SampleView& view, const Array& reference,
                       const Array& variant) const;
  bool is_within_half_precision() const;
  std::set<std::string_view> modules_called_differently() const;
  void resolve_doubts();
  void fail_suspects(const std::map<Key, const TapRow*>& causes);
  std::string doubt_after(const Key& first) const;
  std::string doubts_before(const Key& first) const;
  std::string key_of(const std::string& tap) const;
  std::string why_output_is_untested() const;
  std::optional<Divergence> first_divergence() const;
  bool is_ignored(const std::string& tap) const;
  void add_missing_rows();
  void ignore_compiled_taps();
  void count_taps(Outcome& outcome) const;
  bool has_other_dtype(const TapRow& row, DType dtype) const;
  std::vector<std::string> left_out() const;
  std::optional<ErrorBudget> budget_for(const std::string& tap) const {
    return is_result(tap) ? options_.budget : std::nullopt;
  }
  bool is_half_step_input(const std::string& tap) const {
    return is_half(options_.dtype) && steps_.is_input(tap);
  }
  std::vector<StepError> step_errors() const;
  Approximation approximation(const ErrorBudget& budget) const;
  void describe_step(Divergence& first) const;

  Options options_;
  StoredTaps& reference_;
  StoredTaps* oracle_;
  StoredTaps* jitter_;
  std::map<std::string, std::string> keys_;
  StepIndex steps_;
  std::vector<std::string> order_;
  std::unordered_map<std::string, size_t> places_;
  std::map<Key, TapRow> rows_;
  // What enter() was told about each row's tap.
  struct Traits {
    bool is_inferred = false;
    bool is_partial_sum = false;
    Doubt doubt = Doubt::none;
    DType dtype = DType::float32;
    bool is_mapped = false;
    bool has_filler = false;
    bool is_own_fault = false;
  };
  std::map<Key, Traits> traits_;
  // By sample: whether the variant has shared each large rounding error of the reference so far.
  std::map<int64_t, bool> shares_rounding_;
  bool has_cut_padding_ = false;
  // As in the Outcome.
  std::set<size_t> excused_;
  std::vector<std::string> long_outputs_;
  std::map<std::string, std::set<std::string>> left_out_;
  // The rows that diverge, with their ranks.
  std::map<Key, std::vector<int>> diverged_;
  // The same for those that have moved or lack rows.
  std::map<Key, std::vector<int>> suspects_;
};

}  // namespace lockstep
