#pragma once

// A case's `dims` and `inputs`: the shape of each input and how its values are generated.

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/dtype.h"
#include "core/error.h"
#include "core/json.h"
#include "core/shape.h"

namespace lockstep {

// An entry of `dims`, or a plain number in a shape, which has an empty name.
struct Dim {
  std::string name;
  int64_t size = 0;
  // Sample i has lengths[i mod n] positions that are not padding. Empty if the dim is not padded.
  std::vector<int64_t> lengths;

  int64_t length(int64_t sample) const { return lengths.empty() ? size : lengths[sample % lengths.size()]; }
};

// One axis of an input: `batch`, or a sum of dims.
struct Extent {
  bool is_batch = false;
  std::vector<Dim> terms;

  // The size for one sample, including padding.
  int64_t size() const {
    int64_t total = is_batch ? 1 : 0;
    for (const Dim& term : terms) total += term.size;
    return total;
  }
};

namespace generator {
struct Normal {
  double mean = 0;
  double deviation = 1;
};
struct Uniform {
  double low = 0;
  double high = 1;
};
struct Fill {
  double value = 0;
};
struct Integers {
  int64_t low = 0;
  int64_t high = 1;
};
struct Mask {
  std::vector<Dim> dims;
};
struct Grid {
  Shape extents;
};
struct Values {
  // One sample's elements in row-major order, as numbers or booleans.
  std::vector<Json> flat;
};
struct File {
  std::filesystem::path path;
  std::string key;
  // Whether floating values take the combination's dtype, as generated ones do, if the input has no `dtype`.
  bool follows_combination = false;
  // The Python that reads a PyTorch file: the case's `interpreter` and `env`.
  std::string interpreter;
  std::map<std::string, std::string> env;
};
}  // namespace generator

struct Generator {
  std::variant<generator::Normal, generator::Uniform, generator::Fill, generator::Integers, generator::Mask,
               generator::Grid, generator::Values, generator::File>
      source;
  Location where;
};

struct InputSpec;

struct TensorSpec {
  // Unset only for a file that is loaded whole and shared by all samples.
  std::optional<std::vector<Extent>> shape;
  // Sample i takes generators[i mod n].
  std::vector<Generator> generators;
  std::optional<DType> dtype;
};
// A value that is passed to the model unchanged.
struct PlainSpec {
  Json value;
};
// The model gets a list with values[i mod n] for each sample i of the batch.
struct PerSampleSpec {
  std::vector<Json> values;
};
struct ListSpec {
  // Named "name[0]", "name[1]" and so on.
  std::vector<InputSpec> items;
};

struct InputSpec {
  // The name as the case gives it, including any dots.
  std::string name;
  std::variant<TensorSpec, PlainSpec, PerSampleSpec, ListSpec> kind;
  Location where;
};

}  // namespace lockstep
