#pragma once

#include <filesystem>
#include <vector>

#include "compare/comparison.h"
#include "compare/holding.h"
#include "inputs/inputs.h"
#include "results/kept_file.h"

// How a run's inputs and taps go into its file.
namespace lockstep {

// The inputs of one sample, as the reference gets them.
void store_inputs(KeptFile& file, const Batch& sample);
// Returns each sample's part.
std::vector<SampleView> store_samples(KeptFile& file, const TapPiece& piece, const Array& whole);
void store_rank_pieces(KeptFile& file, const std::vector<RankPiece>& pieces);

// Puts a variant's file in place. `comparison` has finished.
void commit_variant(KeptFile& file, const Comparison& comparison, const HoldingTable& holdings,
                    bool has_diverged);

}  // namespace lockstep
