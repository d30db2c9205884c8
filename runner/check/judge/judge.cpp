#include "judge/judge.h"

#include <algorithm>

#include "cases/patch_precision.h"
#include "cases/tap_name.h"

namespace lockstep {

Judge::Options judge_options(const Case& test_case, const Cell& cell, bool repeats_reference) {
  Check check = test_case.patches.at(cell.patch).check;
  if (repeats_reference) check.rule = Rule::bitwise;
  const Precisions precisions = precisions_of(test_case, cell);
  std::vector<std::string> compiled;
  for (const std::string& patch : {cell.patch, test_case.reference.patch})
    std::ranges::transform(test_case.patches.at(patch).compile, std::back_inserter(compiled),
                           &Located<std::string>::value);
  return {{.check = check,
           .dtype = precisions.reference,
           .samples = test_case.samples,
           .tap_globs = tap_globs_of(test_case),
           .calls_may_differ = test_case.model.is_python() || test_case.reference.model,
           .variant_dtype = precisions.variant,
           .compiled = std::move(compiled)},
          cell.layout.ranks_per_forward(),
          aligner_for(test_case, cell)};
}

Judge::Judge(Options options, std::shared_ptr<StoredTaps> reference, std::shared_ptr<StoredTaps> oracle,
             TapWriter& writer)
    : ranks_per_forward_(options.ranks_per_forward),
      aligner_(std::move(options.aligner)),
      reference_(std::move(reference)),
      oracle_(std::move(oracle)),
      writer_(writer),
      comparison_(std::move(options.comparison), *reference_, oracle_.get()) {}

void Judge::add(const std::vector<RankPiece>& pieces) {
  const Aligned aligned = aligner_ && std::ssize(pieces) == ranks_per_forward_
                              ? aligner_->infer(pieces, *reference_, comparison_)
                              : assemble_declared(pieces, ranks_per_forward_);
  const TapResult result = compare(aligned);
  offer_to_store(result, pieces.front().rank, storing(pieces, aligned, result.rows.are_mapped));
}

TapResult Judge::compare(const std::vector<RankPiece>& pieces) {
  return compare(assemble_declared(pieces, ranks_per_forward_));
}

TapResult Judge::compare(const Aligned& aligned) {
  TapResult result{comparison_.assess(aligned.piece, aligned.assembly)};
  accept(result);
  if (result.rows.are_mapped)
    result.shard_map = ShardMap::of(aligned.piece, aligned.assembly, aligned.later_terms);
  return result;
}

void Judge::offer_to_store(const TapResult& result, int rank, std::function<void()> store) {
  const TapRow& row = result.rows.rows.front();
  if (result.shard_map) shard_maps_.add(row.tap, *result.shard_map);
  writer_.offer(std::move(store), {rank, row.sample}, is_output(row.tap), may_diverge_first(result.rows));
}

void Judge::store(const std::vector<RankPiece>& pieces, bool is_mapped) {
  storing(pieces, is_mapped ? assemble_declared(pieces, ranks_per_forward_) : Aligned(), is_mapped)();
}

// The result keeps alive only the tensors that it will write.
std::function<void()> Judge::storing(const std::vector<RankPiece>& pieces, const Aligned& aligned,
                                     bool is_mapped) {
  const TapPiece& piece = aligned.piece;
  const Assembly& assembly = aligned.assembly;
  std::optional<TapPiece> whole;
  if (is_mapped) whole = {piece.name, piece.samples, piece.placement, assembly.versions.at(0).whole};
  // Each rank's piece is stored too, unless it can be recovered from the whole tensor.
  const bool needs_pieces = !is_mapped || assembly.versions.size() != 1 ||
                            (assembly.is_inferred && comparison_.has_diverged(piece.name, piece.samples));
  return [this, whole = std::move(whole), own = needs_pieces ? pieces : std::vector<RankPiece>()] {
    if (whole) writer_.add_tap(*whole);
    writer_.add_rank_pieces(own);
  };
}

// A divergence under an inferred placement may be dismissed later, so the first under a known one counts too.
bool Judge::may_diverge_first(const JudgedRows& judged) {
  if (std::ranges::count(judged.rows, TapState::diverged, &TapRow::state) == 0) return false;
  const size_t place = comparison_.place_of(judged.rows.front().tap);
  if (place > (judged.is_inferred ? first_ : first_known_)) return false;
  first_ = std::min(first_, place);
  if (!judged.is_inferred) first_known_ = place;
  return true;
}

Outcome Judge::finish() {
  Outcome outcome = comparison_.finish();
  has_diverged_ = outcome.divergence.has_value();
  return outcome;
}

void Judge::commit() {
  writer_.finish(has_diverged_).add_placements(shard_maps_.to_json());
  writer_.commit(comparison_.order(), comparison_.rows());
}

}  // namespace lockstep
