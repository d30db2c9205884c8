#include "pyworker/fusion.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <stdexcept>

#include "cases/tap_name.h"
#include "core/tap_key.h"

namespace lockstep {
namespace {

int from_start(int axis, const Shape& shape) {
  return axis < 0 ? axis + static_cast<int>(shape.size()) : axis;
}

}  // namespace

Fusion::Fusion(FuseRules rules, const Json& listed) : rules_(std::move(rules)) {
  std::map<std::string, const Json*> weights;
  for (const Json& weight : listed) {
    if (!weight.at("saved").get<bool>()) continue;
    for (const Json& name : weight.at("names")) weights[name.get<std::string>()] = &weight;
  }
  std::set<const FuseRule*> used;
  for (const auto& [name, weight] : weights) {
    const std::optional<FusedName> found = fused_name(rules_, name);
    if (!found || axes_.contains(found->fused)) continue;
    used.insert(found->rule);
    for (const std::string& part : found->parts) {
      if (weights.contains(part)) continue;
      throw std::runtime_error(fmt::format("reference.fuse cannot make {}: the reference has {}, but no {}",
                                           found->fused, name, part));
    }
    add_weight(found->fused, found->parts, weights);
  }
  for (const FuseRule& rule : rules_) {
    if (!used.contains(&rule))
      throw std::runtime_error(fmt::format("'{}: [{}]' in reference.fuse matches no weight of the reference",
                                           rule.fused, fmt::join(rule.parts, ", ")));
  }
}

void Fusion::add_weight(const std::string& fused, const std::vector<std::string>& parts,
                        const std::map<std::string, const Json*>& weights) {
  const Json& first = *weights.at(parts.front());
  const int axis = axes_[fused] = first.at("output_axis").get<int>();
  std::vector<Shape> shapes;
  shapes.reserve(parts.size());
  for (const std::string& part : parts) shapes.push_back(weights.at(part)->at("shape").get<Shape>());
  const Shape whole = fused_shape(fused, shapes, axis);
  Range held;
  for (size_t i = 0; i < parts.size(); ++i) {
    held = {held.end, held.end + shapes[i][axis]};
    slices_[parts[i]] = {fused, whole, {axis, whole[axis], {held}}};
  }
  // A part may be a container of the module that holds the weight.
  for (std::string path = parent_module(parts.front()); const auto module = fused_name(rules_, path);
       path = parent_module(path))
    axes_.try_emplace(module->fused, first.at("channel_axis").get<int>());
}

std::optional<Fusion::Part> Fusion::part(std::string_view name) const {
  if (is_output(name) || is_input_gradient(name)) return std::nullopt;
  const std::optional<FusedName> found = fused_name(rules_, in_phase(Phase::forward, name));
  const auto axis = found ? axes_.find(module_of(found->fused)) : axes_.end();
  if (!found || axis == axes_.end()) return std::nullopt;
  return Part{in_phase(phase_of(name), found->fused), found->index, found->parts.size(), axis->second};
}

std::optional<Fusion::Slice> Fusion::slice(const std::string& weight) const {
  const auto found = slices_.find(weight);
  return found == slices_.end() ? std::nullopt : std::optional(found->second);
}

Shape fused_shape(const std::string& fused, const std::vector<Shape>& parts, int axis) {
  Shape whole = parts.at(0);
  const int along = from_start(axis, whole);
  const auto fits = [&](Shape shape) {
    if (shape.size() != whole.size() || along < 0 || along >= std::ssize(shape)) return false;
    shape[along] = whole[along];
    return shape == whole;
  };
  if (!std::ranges::all_of(parts, fits)) {
    std::vector<std::string> shapes;
    shapes.reserve(parts.size());
    for (const Shape& each : parts) shapes.push_back(to_string(each));
    throw std::runtime_error(
        fmt::format("reference.fuse cannot make {}: its parts are {}, which cannot be joined along axis {}",
                    fused, fmt::join(shapes, " and "), along));
  }
  for (size_t i = 1; i < parts.size(); ++i) whole[along] += parts[i][along];
  return whole;
}

Array fused_array(const std::string& fused, const std::vector<Array>& parts, int axis) {
  std::vector<Shape> shapes;
  std::ranges::transform(parts, std::back_inserter(shapes), &Array::shape);
  Array whole(parts.at(0).dtype(), fused_shape(fused, shapes, axis));
  const int along = from_start(axis, whole.shape());
  Region region = whole_region(whole.shape());
  Range held;
  for (const Array& part : parts) {
    held = {held.end, held.end + part.shape()[along]};
    region[along] = {held};
    put(part.cast(whole.dtype()), region, whole);
  }
  return whole;
}

}  // namespace lockstep
