#include "pyworker/python_weights.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>
#include <stdexcept>

#include "core/format.h"
#include "core/suggestions.h"
#include "inputs/weight_role.h"

namespace lockstep {
namespace {

using Names = std::vector<std::string>;

void throw_if_any(const std::string& lead, const std::vector<std::pair<Names, const char*>>& problems) {
  Names parts;
  for (const auto& [names, problem] : problems) {
    if (names.empty()) continue;
    parts.push_back(
        fmt::format("{} {} ({})", counted(std::ssize(names), "weight"), problem, first_few(names)));
  }
  if (!parts.empty()) throw std::runtime_error(fmt::format("{}: {}", lead, fmt::join(parts, "; ")));
}

std::string shape_mismatch(const std::string& name, const Shape& found, const Shape& wanted) {
  return fmt::format("{} is {} instead of {}", name, to_string(found), to_string(wanted));
}

}  // namespace

PythonWeights::PythonWeights(const ModelSpec& model, int64_t seed, const Json& listed) : seed_(seed) {
  if (model.own_weights) return;
  if (model.checkpoint) {
    match_checkpoint(checkpoint_.emplace(open_checkpoint(*model.checkpoint)), model.rename, listed);
    return;
  }
  for (size_t i = 0; i < listed.size(); ++i) {
    const Json& weight = listed[i];
    const std::optional<DType> dtype = parse_dtype(weight.at("dtype").get<std::string>());
    if (!dtype || !is_floating(*dtype)) continue;
    const std::string name = renamed(model.rename, weight.at("names").at(0).get<std::string>());
    const auto shape = weight.at("shape").get<Shape>();
    const std::optional<WeightRole> role =
        weight.at("buffer").get<bool>() ? buffer_role(name)
                                        : parameter_role(name, shape, weight.at("convolution").get<bool>());
    if (role) sources_[i] = {name, shape, *dtype, *role};
  }
}

void PythonWeights::match_checkpoint(const Checkpoint& checkpoint, const Renames& rename,
                                     const Json& listed) {
  Names missing;
  Names wrong_shape;
  std::set<std::string> unused;
  for (const auto& entry : checkpoint.tensors) unused.insert(entry.first);
  for (size_t i = 0; i < listed.size(); ++i) {
    const Json& weight = listed[i];
    const auto shape = weight.at("shape").get<Shape>();
    // A tied weight is saved under any of its names.
    for (const Json& alias : weight.at("names")) {
      const std::string name = renamed(rename, alias.get<std::string>());
      if (unused.erase(name) == 0) continue;
      const StoredTensor& stored = checkpoint.tensors.at(name);
      if (stored.shape() != shape) wrong_shape.push_back(shape_mismatch(name, stored.shape(), shape));
      sources_.try_emplace(i, Source{name, shape, stored.dtype()});
    }
    if (!sources_.contains(i) && weight.at("saved").get<bool>())
      missing.push_back(renamed(rename, weight.at("names").at(0).get<std::string>()));
  }
  throw_if_any(fmt::format("the checkpoint {} does not fit the model", checkpoint.root.string()),
               {{missing, "missing"},
                {Names(unused.begin(), unused.end()), "that the model does not have"},
                {wrong_shape, "of the wrong shape"}});
}

std::vector<size_t> PythonWeights::supplied() const {
  std::vector<size_t> indices;
  indices.reserve(sources_.size());
  for (const auto& entry : sources_) indices.push_back(entry.first);
  return indices;
}

Array PythonWeights::read(size_t index) const {
  const auto& [name, shape, dtype, role] = sources_.at(index);
  return checkpoint_ ? checkpoint_->tensors.at(name).read()
                     : random_weight_as(role, seed_, name, shape, dtype);
}

WeightShapes PythonWeights::shapes() const {
  WeightShapes shapes;
  for (const auto& [index, source] : sources_) shapes[source.name] = source.shape;
  return shapes;
}

void check_same_weights(const WeightShapes& reference, const WeightShapes& subject) {
  Names only_reference;
  Names only_subject;
  Names wrong_shape;
  for (const auto& [name, shape] : reference) {
    if (!subject.contains(name)) {
      only_reference.push_back(name);
    } else if (subject.at(name) != shape) {
      wrong_shape.push_back(shape_mismatch(name, shape, subject.at(name)));
    }
  }
  for (const auto& entry : subject) {
    if (!reference.contains(entry.first)) only_subject.push_back(entry.first);
  }
  throw_if_any("its weights do not match the subject's (see reference.rename)",
               {{only_reference, "only in the reference"},
                {only_subject, "only in the subject"},
                {wrong_shape, "of another shape"}});
}

}  // namespace lockstep
