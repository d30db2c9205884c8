#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cases/case.h"
#include "cases/draft.h"
#include "family/guess.h"

namespace lockstep {

// In an expected shape: the batch axis, and an extent that the case chooses.
inline constexpr int64_t kBatch = -1;
inline constexpr int64_t kAny = -2;

// What a tensor argument may hold. `activation` is the combination's own dtype.
enum class Holds : uint8_t { activation, integers, booleans, anything };

// Checks a case's inputs against a family's forward. A mistake is recorded and a stand-in is returned,
// so a family reads all of its arguments and then calls finish().
class InputReader {
 public:
  // `trims` says whether some cell of the matrix trims its padding.
  InputReader(const Preset& preset, int64_t samples, bool trims = false);

  // False for an input that is null, too.
  bool has(const std::string& name);
  // Requires a tensor of one of the `shapes`, and returns its shape for one sample (a batch axis of 1).
  Shape tensor(const std::string& name, const std::vector<Shape>& shapes, Holds holds = Holds::activation);
  // Requires a list of one or more tensors of this shape, and returns how many it has.
  int64_t tensor_list(const std::string& name, const Shape& shape, Holds holds = Holds::activation);
  // Requires integers from 0 up to but not including `count` in every sample of a tensor already read.
  void indices(const std::string& name, int64_t count);
  // Each sample's values of a tensor already read, as integers. Empty if they are random, or after a mistake.
  std::vector<std::vector<int64_t>> fixed_values(const std::string& name);
  // Requires that `padding: trim` cut an axis of a tensor already read (-1 is its last) as it cuts the tokens
  // of `streams`, laid end to end. With no streams, it must not cut that axis at all.
  void trimmed_with(const std::string& name, int axis, const std::vector<std::string>& streams);
  // Requires plain values, and returns what each sample's own forward would get.
  std::vector<Json> plain(const std::string& name);
  // An argument of the original forward that this family does not implement: refused unless null. Of a
  // mapping, the entries that were read before are let through.
  void unsupported(const std::string& name);
  // An argument that changes nothing here, such as `return_dict`.
  void ignored(const std::string& name);

  // Records `message` at `name` unless `holds`. Silent after an earlier mistake, which may be its cause.
  void require(bool holds, const std::string& name, const std::string& message);
  // Throws InputError for what was recorded, and for inputs that nobody read.
  void finish();

  // Makes finish() keep its mistakes for kept(), so that the family goes on to list its weights. An input
  // that is `unread` is not called missing.
  void keep_going(Unread unread, Guess guess);
  const std::vector<Diagnostic>& kept() const { return kept_; }

 private:
  const InputSpec* find(const std::string& name) const;
  // Notes `name` as missing if it is not there.
  const InputSpec* required(const std::string& name);
  std::optional<Shape> checked_tensor(const InputSpec& input, const std::vector<Shape>& shapes, Holds holds);
  // The dims along one axis of a tensor that was found sound.
  std::vector<Dim> dims_of(const std::string& name, int axis) const;
  void throw_if_any();
  bool is_sound() const { return diagnostics_.empty() && missing_.empty(); }

  const Preset& preset_;
  int64_t samples_;
  bool trims_;
  std::vector<std::string> known_;
  std::vector<std::string> missing_;
  // Inputs that were dealt with, but are not offered as suggestions.
  std::vector<std::string> refused_;
  Diagnostics diagnostics_;
  std::optional<Diagnostic> unmet_;
  Unread unread_;
  Guess guess_ = Guess::first;
  bool keeps_going_ = false;
  std::vector<Diagnostic> kept_;
};

}  // namespace lockstep
