#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cases/case.h"

namespace lockstep {

// Special extents in an expected shape: the batch axis, and any size that the case chooses.
inline constexpr int64_t kBatch = -1;
inline constexpr int64_t kAny = -2;

// The dtypes that a tensor argument accepts. `activation` means the combination's dtype.
enum class Holds : uint8_t { activation, integers, booleans, anything };

// Checks a case's inputs against the arguments of a family's forward pass. For an invalid input, a method
// records an error and returns a placeholder. A family reads all of its arguments and then calls finish().
class InputReader {
 public:
  // `trims` is true if any cell of the matrix has `padding: trim`.
  InputReader(const Preset& preset, int64_t samples, bool trims = false);

  // True if the case gives the input and it is not null.
  bool has(const std::string& name);
  // Requires a tensor of one of the `shapes`, and returns its shape for one sample (a batch axis of 1).
  Shape tensor(const std::string& name, const std::vector<Shape>& shapes, Holds holds = Holds::activation);
  // Requires a list of one or more tensors of this shape, and returns how many it has.
  int64_t tensor_list(const std::string& name, const Shape& shape, Holds holds = Holds::activation);
  // Requires every value of a tensor to be in [0, count), in every sample. Call tensor() for it first.
  void indices(const std::string& name, int64_t count);
  // Returns each sample's values as integers. Empty if they are random, or after an error. Call tensor()
  // first.
  std::vector<std::vector<int64_t>> fixed_values(const std::string& name);
  // Requires that `padding: trim` shortens `axis` of a tensor (-1 is the last) in the same way as the
  // concatenated tokens of `streams`. With no streams, it must not shorten that axis. Call tensor() first.
  void trimmed_with(const std::string& name, int axis, const std::vector<std::string>& streams);
  // Requires a non-tensor input, and returns the value that each sample would get in a batch of one.
  std::vector<Json> plain(const std::string& name);
  // Declares an argument of the original forward pass that this family does not implement. It is an error
  // unless it is null. If the argument is a mapping, entries that the family has already read are allowed.
  void unsupported(const std::string& name);
  // Declares an argument that has no effect here, such as `return_dict`.
  void ignored(const std::string& name);

  // Records `message` at the input `name` if `holds` is false. It is reported only if there is no other
  // error, because another error may be its cause.
  void require(bool holds, const std::string& name, const std::string& message);
  // Throws InputError with the recorded errors and with any input that the family did not read.
  void finish();

  // For check_case(): makes finish() return normally, so that the family goes on to list its weights.
  void defer_errors() { defers_errors_ = true; }
  // Everything that finish() found.
  const Diagnostics& errors() const { return diagnostics_; }

 private:
  const InputSpec* find(const std::string& name) const;
  // Like find(), and records an absent input as missing.
  const InputSpec* required(const std::string& name);
  std::optional<Shape> checked_tensor(const InputSpec& input, std::vector<Shape> shapes, Holds holds);
  // The dims along one axis of a tensor that has passed its checks.
  std::vector<Dim> dims_of(const std::string& name, int axis) const;
  bool has_no_errors() const { return diagnostics_.empty() && missing_.empty(); }

  const Preset& preset_;
  int64_t samples_;
  bool trims_;
  std::vector<std::string> known_;
  std::vector<std::string> missing_;
  // Inputs that unsupported() has handled. They are not unknown, and are not offered as suggestions.
  std::vector<std::string> unsupported_;
  Diagnostics diagnostics_;
  std::optional<Diagnostic> unmet_;
  // True once tensor() has returned a placeholder for a kAny extent.
  bool has_placeholder_extent_ = false;
  bool defers_errors_ = false;
};

}  // namespace lockstep
