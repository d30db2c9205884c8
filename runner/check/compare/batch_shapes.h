#pragma once

#include <vector>

#include "compare/aligner.h"

// A batch's tap usually has one axis along which its samples follow each other. This handles the other
// shapes.
namespace lockstep {

// Returns one forward's pieces for each sample alone, if that fits the reference better than `whole` does:
// the reference is squeezed, the batch is concatenated several times as for guidance, or its samples have
// different lengths, and are packed or padded to the longest. Otherwise returns nothing.
std::vector<std::vector<RankPiece>> split_by_sample(const std::vector<RankPiece>& pieces,
                                                    const Aligned& whole, const Aligner& aligner,
                                                    StoredTaps& reference, const Comparison& comparison);

// True if the shapes say that the tap belongs to the whole batch: it does not grow with the batch, as a loss,
// or grows on two axes, as a similarity matrix. Values never decide this, or a leak between samples would
// pass.
// A tap that is the same for every sample counts only `with_constants`.
bool belongs_to_whole_batch(const Aligned& whole, StoredTaps& reference, bool with_constants);

// True if the reference has the same tap for each of the samples alone as `batch` has for them together.
bool is_constant(const std::string& tap, Range samples, StoredTaps& reference, StoredTaps& batch);

// True if a tap is one sample's value, where the others have their own: `h[0]` in place of `h[:, 0]`.
bool holds_one_sample(const JudgedRows& judged);

// For a forward of one sample: true if the tap is a single number, or is small and has no batch axis of 1.
bool may_be_reduced_over_ranks(const TapPiece& piece);

// True unless the samples are the entries of the first axis, and the reference could have them nowhere else.
bool has_unusual_sample_axis(const Aligned& whole);

// Returns how `output`, an assembled tap whose samples agree, is arranged otherwise than `expected`, the
// reference's for the same batch, or "".
std::string batch_layout_problem(const TapPiece& output, const Array& expected, const Aligner& aligner,
                                 StoredTaps& reference, const Comparison& comparison);

}  // namespace lockstep
