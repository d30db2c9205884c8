#include "pyworker/python_weights.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <stdexcept>

#include "core/format.h"
#include "core/suggestions.h"
#include "inputs/weight_prefix.h"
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

// The checkpoint's names, by the name that each has after `model`'s `fuse` and `rename`.
std::map<std::string, Names> mapped_names(const Checkpoint& checkpoint, const ModelSpec& model) {
  const auto is_stored = [&](const std::string& name) { return checkpoint.tensors.contains(name); };
  std::map<std::string, Names> names;
  for (const auto& entry : checkpoint.tensors) {
    const std::optional<FusedName> found = fused_name(model.fuse, entry.first);
    if (found && std::ranges::all_of(found->parts, is_stored)) {
      names[renamed(model.rename_taps, found->fused)] = found->parts;
    } else {
      names[renamed(model.rename_taps, entry.first)] = {entry.first};
    }
  }
  return names;
}

}  // namespace

struct PythonWeights::Match {
  std::map<size_t, Source> sources;
  Names missing;
  std::set<std::string> unused;
  Names wrong_shape;

  size_t problems() const { return missing.size() + unused.size() + wrong_shape.size(); }
};

// The names of the model's weights, on either side of `rename` and `fuse`.
std::set<std::string> PythonWeights::possible_names(const Checkpoint& checkpoint, const Case& test_case,
                                                    const Json& listed) const {
  std::set<std::string> names;
  for (const Json& weight : listed) {
    for (const std::string& alias : weight.at("names").get<Names>())
      names.insert({alias, source_of(alias, weight, test_case.model, fusion_).name});
  }
  const std::optional<ModelSpec>& reference = test_case.reference.model;
  for (const auto& entry : checkpoint.tensors) {
    for (std::string rest = "." + entry.first; reference && rest.find('.') != std::string::npos;) {
      rest.erase(0, rest.find('.') + 1);
      const std::optional<FusedName> found = fused_name(reference->fuse, rest);
      if (names.contains(renamed(reference->rename_taps, found ? found->fused : rest))) names.insert(rest);
    }
  }
  return names;
}

PythonWeights::PythonWeights(const Case& test_case, int64_t seed, const Json& listed)
    : seed_(seed), fusion_(test_case.model.fuse, listed) {
  const ModelSpec& model = test_case.model;
  if (model.own_weights) return;
  if (model.checkpoint) {
    const Checkpoint whole = open_checkpoint_of(model);
    // It has the names of the model under test, or else those of the reference.
    const Checkpoint& checkpoint =
        checkpoint_.emplace(select_weights(whole, possible_names(whole, test_case, listed)));
    Match best = match(checkpoint, {}, listed, model, fusion_);
    if (best.problems() > 0) {
      Match other = match(checkpoint, test_case.reference.model.value_or(ModelSpec()), listed, {}, {});
      if (other.problems() < best.problems()) best = std::move(other);
    }
    throw_if_any(fmt::format("the checkpoint {} does not fit the model", checkpoint.label()),
                 {{best.missing, "missing"},
                  {Names(best.unused.begin(), best.unused.end()), "that the model does not have"},
                  {best.wrong_shape, "of the wrong shape"}});
    sources_ = std::move(best.sources);
    return;
  }
  for (size_t i = 0; i < listed.size(); ++i) {
    const Json& weight = listed[i];
    const std::optional<DType> dtype = parse_dtype(weight.at("dtype").get<std::string>());
    if (!dtype || !is_floating(*dtype)) continue;
    Source source = source_of(weight.at("names").at(0).get<std::string>(), weight, model, fusion_);
    const std::optional<WeightRole> role =
        weight.at("buffer").get<bool>()
            ? buffer_role(source.name)
            : parameter_role(source.name, source.shape, weight.at("convolution").get<bool>());
    if (!role) continue;
    source.dtype = *dtype;
    source.role = *role;
    sources_[i] = std::move(source);
  }
}

PythonWeights::Source PythonWeights::source_of(const std::string& name, const Json& weight,
                                               const ModelSpec& model, const Fusion& fusion) {
  if (const std::optional<Fusion::Slice> slice = fusion.slice(name))
    return {.name = renamed(model.rename, slice->fused), .shape = slice->whole, .shard = slice->shard};
  return {.name = renamed(model.rename, name),
          .shape = weight.at("shape").get<Shape>(),
          .axis = weight.at("output_axis").get<int>()};
}

// The rules of `stored_as` apply to the checkpoint's names, and those of `model` and `fusion` to `listed`.
PythonWeights::Match PythonWeights::match(const Checkpoint& checkpoint, const ModelSpec& stored_as,
                                          const Json& listed, const ModelSpec& model, const Fusion& fusion) {
  const std::map<std::string, Names> names = mapped_names(checkpoint, stored_as);
  Match result;
  for (const auto& entry : checkpoint.tensors) result.unused.insert(entry.first);
  for (size_t i = 0; i < listed.size(); ++i) {
    const Json& weight = listed[i];
    // A tied weight is saved under any of its names.
    for (const Json& alias : weight.at("names")) {
      Source source = source_of(alias.get<std::string>(), weight, model, fusion);
      if (!names.contains(source.name)) continue;
      source.stored = names.at(source.name);
      std::vector<Shape> shapes;
      for (const std::string& name : source.stored) {
        result.unused.erase(name);
        shapes.push_back(checkpoint.tensors.at(name).shape());
      }
      const Shape found = shapes.size() == 1 ? shapes.front() : fused_shape(source.name, shapes, source.axis);
      if (found != source.shape)
        result.wrong_shape.push_back(shape_mismatch(source.name, found, source.shape));
      source.dtype = checkpoint.tensors.at(source.stored.front()).dtype();
      // A float64 rerun wants float64 values as they are.
      const auto wanted = parse_dtype(weight.at("dtype").get<std::string>());
      if (wanted && is_floating(*wanted) && is_floating(source.dtype) && source.dtype != DType::float64)
        source.dtype = *wanted;
      result.sources.try_emplace(i, std::move(source));
    }
    if (!result.sources.contains(i) && weight.at("saved").get<bool>())
      result.missing.push_back(
          source_of(weight.at("names").at(0).get<std::string>(), weight, model, fusion).name);
  }
  return result;
}

std::vector<size_t> PythonWeights::supplied() const {
  std::vector<size_t> indices;
  indices.reserve(sources_.size());
  for (const auto& entry : sources_) indices.push_back(entry.first);
  return indices;
}

Array PythonWeights::read(size_t index) const {
  const auto& [name, shape, dtype, role, shard, stored, axis] = sources_.at(index);
  if (!checkpoint_) return random_weight_as(role, seed_, name, shape, dtype, shard);
  std::vector<Array> parts;
  parts.reserve(stored.size());
  for (const std::string& each : stored) parts.push_back(checkpoint_->tensors.at(each).read(shard));
  return (parts.size() == 1 ? parts.front() : fused_array(name, parts, axis)).cast(dtype);
}

std::pair<DType, Shape> PythonWeights::type_of(size_t index) const {
  const Source& source = sources_.at(index);
  Shape shape = source.shape;
  if (source.shard) shape.at(source.shard->axis) = total_size(source.shard->held);
  return {source.dtype, shape};
}

std::string PythonWeights::identity() const {
  std::string text = checkpoint_ ? checkpoint_->label() : std::to_string(seed_);
  for (const auto& [index, source] : sources_) {
    const auto& [name, shape, dtype, role, shard, stored, axis] = source;
    text += fmt::format("\n{} {} {} {} {}", name, shape, static_cast<int>(role), stored, axis);
    for (const Range& range : shard ? shard->held : std::vector<Range>())
      text += fmt::format(" {} {} {}", shard->axis, range.begin, range.end);
  }
  return text;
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
  throw_if_any("its weights do not match the subject's (see reference.rename and reference.fuse)",
               {{only_reference, "only in the reference"},
                {only_subject, "only in the subject"},
                {wrong_shape, "of another shape"}});
}

}  // namespace lockstep
