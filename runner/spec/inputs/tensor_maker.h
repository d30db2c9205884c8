#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cases/input_spec.h"
#include "core/array.h"
#include "formats/stored_tensor.h"

namespace lockstep {

// One tensor input, with its files open.
class TensorMaker {
 public:
  // `spec` must outlive this. Throws InputError if a file is bad, or does not fit the shape or dtype.
  TensorMaker(std::string name, const TensorSpec& spec);

  // The declared shape, or else the file's.
  const std::vector<Extent>& extents() const { return extents_; }
  std::optional<int> batch_axis() const { return batch_axis_; }
  // With padding kept, and 1 for the batch axis.
  const Shape& sample_shape() const { return sample_shape_; }
  // Nothing if it is the combination's.
  std::optional<DType> dtype() const { return dtype_; }

  // One sample's values, in `dtype()` or else `combination`. A shared tensor is the same for all samples.
  Array make(int64_t seed, int64_t sample, DType combination) const;

 private:
  void check_file(const StoredTensor& file, const Location& where) const;
  Array row_of(const StoredTensor& file, int64_t sample) const;

  std::string name_;
  const TensorSpec* spec_;
  // For each generator, its file if it has one.
  std::vector<std::optional<StoredTensor>> files_;
  std::vector<Extent> extents_;
  std::optional<int> batch_axis_;
  Shape sample_shape_;
  std::optional<DType> dtype_;
};

// "[batch, 24, 16]"
std::string to_string(const std::vector<Extent>& extents);

// The tensors among `inputs`, those inside lists included.
std::vector<const InputSpec*> tensor_inputs(const std::vector<InputSpec>& inputs);

}  // namespace lockstep
