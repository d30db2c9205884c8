#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cases/input_spec.h"
#include "core/array.h"
#include "core/placement.h"
#include "formats/stored_tensor.h"

namespace lockstep {

// Produces the values of one tensor input, from its generators or files.
class TensorMaker {
 public:
  // Opens the input's files. `spec` must outlive this object. Throws InputError if a file is invalid, or does
  // not match the shape or dtype.
  TensorMaker(std::string name, const TensorSpec& spec);

  // The declared shape, or the file's shape if none is declared.
  const std::vector<Extent>& extents() const { return extents_; }
  std::optional<int> batch_axis() const { return batch_axis_; }
  // The shape of one sample, including padding. The batch axis has size 1.
  const Shape& sample_shape() const { return sample_shape_; }
  // nullopt if the input uses the combination's dtype.
  std::optional<DType> dtype() const { return dtype_; }

  // Returns one sample's values, in dtype() if set and otherwise in `combination`. A tensor without a batch
  // axis is the same for all samples.
  Array make(int64_t seed, int64_t sample, DType combination) const;

 private:
  void check_file(const StoredTensor& file, const Location& where) const;
  Array row_of(const StoredTensor& file, int64_t sample) const;

  std::string name_;
  const TensorSpec* spec_;
  // One entry for each generator; set for the `file` generators.
  std::vector<std::optional<StoredTensor>> files_;
  std::vector<Extent> extents_;
  std::optional<int> batch_axis_;
  Shape sample_shape_;
  std::optional<DType> dtype_;
};

// "[batch, 24, 16]"
std::string to_string(const std::vector<Extent>& extents);

// The padding of `dim` in a batch of `samples`. `trim_to` is as for make_batch().
Segment padded_segment(const Dim& dim, Range samples, std::optional<Range> trim_to);

// Lists the tensor inputs, including those inside lists.
std::vector<const InputSpec*> tensor_inputs(const std::vector<InputSpec>& inputs);

}  // namespace lockstep
