#pragma once

#include <optional>
#include <string>

#include "compare/aligner.h"

namespace lockstep {

// Makes the gradient of the model's outputs under `backward: true`, on one rank.
//
// It is random, depends only on the seed, the output, the sample and the position, and is zero on padding. So
// the reference and every variant differentiate the same function, however they batch, trim and shard. An
// output that is not a stack of samples, such as a loss, gets values by its position in the forward's tensor.
// The reference must then run the same forwards.
class OutputGradients {
 public:
  // `rounded` is the combination's dtype, so that an oracle gets the same values.
  OutputGradients(Aligner aligner, BackwardNotes reference, int64_t seed, DType rounded, int rank)
      : aligner_(std::move(aligner)),
        reference_(std::move(reference)),
        seed_(seed),
        rounded_(rounded),
        rank_(rank) {}

  // Returns nothing for an output that gets no gradient. Only the shape of the piece's values is read.
  std::optional<Array> of(const TapPiece& output);

  // True if every output so far was a stack of samples.
  bool are_by_sample() const { return are_by_sample_; }
  // Why the reference cannot have got the same gradient, or "".
  const std::string& problem() const { return problem_; }

 private:
  Array random(const std::string& name, int64_t sample, const Shape& shape, DType dtype) const;

  Aligner aligner_;
  BackwardNotes reference_;
  int64_t seed_;
  DType rounded_;
  int rank_;
  bool are_by_sample_ = true;
  std::string problem_;
};

}  // namespace lockstep
