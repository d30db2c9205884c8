// The shrink steps that shorten a dim or an input's axis.

#include <fmt/format.h>

#include <algorithm>

#include "cases/scalar.h"
#include "explain/shrink_steps.h"

namespace lockstep::explain {
namespace {

// Rewrites each list of integers below `node` whose product is `from`, such as [1, 4, 4], so that its largest
// entry is `to` and the others are 1. Returns true if it found one.
bool resize_grids(Node& node, int64_t from, int64_t to) {
  const auto value = [](const Node& each) {
    return each.is_scalar() ? parse_integer(each.text).value_or(0) : 0;
  };
  double product = 1;
  bool found = false;
  for (Node& child : node.children) {
    product *= static_cast<double>(value(child));
    found = resize_grids(child, from, to) || found;
  }
  if (!node.is_list() || node.children.size() < 2 || product != static_cast<double>(from)) return found;
  const Node* longest = &*std::ranges::max_element(node.children, {}, value);
  for (Node& child : node.children) child.text = &child == longest ? std::to_string(to) : "1";
  return true;
}

// When an axis shrinks from `from` to `to` tokens, the grids that describe it must shrink too. This resizes
// the `grid` of each input whose shape satisfies `has_axis`. With `plain_inputs`, it also resizes lists in
// inputs that are not tensors, such as `img_shapes`.
void resize_input_grids(DerivedCase& derived, const std::function<bool(const Node& shape)>& has_axis,
                        bool plain_inputs, int64_t from, int64_t to) {
  Node inputs = *derived.find({"inputs"});
  for (Node& input : inputs.children) {
    const Node* shape = input.find("shape");
    if (shape == nullptr && plain_inputs) resize_grids(input, from, to);
    const auto grid = std::ranges::find(input.children, "grid", &Node::key);
    if (shape != nullptr && grid != input.children.end() && has_axis(*shape)) resize_grids(*grid, from, to);
  }
  derived.set({"inputs"}, inputs);
}

void add_dim_steps(const Dim& old, const Dim& dim, ShrinkGroup& group) {
  const auto uses_dim = [name = dim.name](const Node& shape) {
    return std::ranges::count(shape.children, name, &Node::text) > 0;
  };
  for (const bool plain_inputs : {true, false}) {
    group.push_back(
        {fmt::format("{}: {} {}", dim.name, dim_json(dim).dump(), plain_inputs), [=](DerivedCase& derived) {
           derived.set({"dims", dim.name}, dim_json(dim));
           if (dim.size != old.size) resize_input_grids(derived, uses_dim, plain_inputs, old.size, dim.size);
         }});
  }
}

}  // namespace

Json dim_json(const Dim& dim) {
  return dim.lengths.empty() ? Json(dim.size) : Json{{"size", dim.size}, {"lengths", dim.lengths}};
}

ShrinkGroup dim_steps(const Dim& old) {
  ShrinkGroup group;
  for (const int64_t size : values_below(old.size)) {
    // Try both the same proportion of padding and the least padding.
    Dim scaled{old.name, size, old.lengths};
    Dim clipped = scaled;
    for (int64_t& length : scaled.lengths)
      length = std::min(length, std::max<int64_t>(1, length * size / old.size));
    for (int64_t& length : clipped.lengths)
      length = std::min(length, length < old.size ? std::max<int64_t>(1, size - 1) : size);
    add_dim_steps(old, scaled, group);
    add_dim_steps(old, clipped, group);
  }
  if (!old.lengths.empty()) add_dim_steps(old, {old.name, old.size}, group);
  for (size_t i = 0; i < old.lengths.size(); ++i) {
    for (const int64_t length : values_below(old.lengths[i])) {
      Dim shorter = old;
      shorter.lengths[i] = length;
      add_dim_steps(old, shorter, group);
    }
  }
  return group;
}

ShrinkGroup input_axis_steps(const std::string& input, size_t axis, int64_t old) {
  ShrinkGroup group;
  for (const int64_t size : values_below(old)) {
    for (const bool plain_inputs : {true, false}) {
      group.push_back(
          {fmt::format("{}[{}]: {} {}", input, axis, size, plain_inputs), [=](DerivedCase& derived) {
             Node shape = *derived.find({"inputs", input, "shape"});
             shape.children.at(axis).text = std::to_string(size);
             derived.set({"inputs", input, "shape"}, shape);
             resize_input_grids(derived, [](const Node&) { return false; }, plain_inputs, old, size);
           }});
    }
  }
  return group;
}

}  // namespace lockstep::explain
