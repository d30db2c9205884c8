#include <fmt/format.h>

#include <algorithm>

#include "cases/scalar.h"
#include "explain/shrink_steps.h"

namespace lockstep::explain {
namespace {

// Makes each list of integers below `node` whose product is `from` one row of `to`. Returns whether it found
// one.
bool regrid(Node& node, int64_t from, int64_t to) {
  const auto value = [](const Node& each) {
    return each.is_scalar() ? parse_integer(each.text).value_or(0) : 0;
  };
  double product = 1;
  bool found = false;
  for (Node& child : node.children) {
    product *= static_cast<double>(value(child));
    found = regrid(child, from, to) || found;
  }
  if (!node.is_list() || node.children.size() < 2 || product != static_cast<double>(from)) return found;
  const Node* longest = &*std::ranges::max_element(node.children, {}, value);
  for (Node& child : node.children) child.text = &child == longest ? std::to_string(to) : "1";
  return true;
}

// The grids that may count the tokens of an extent that goes from `from` to `to`: those of the inputs that
// `has_extent`, and with `loose` those of plain inputs, such as `img_shapes`.
void follow_with_grids(DerivedCase& draft, const std::function<bool(const Node& shape)>& has_extent,
                       bool loose, int64_t from, int64_t to) {
  Node inputs = *draft.find({"inputs"});
  for (Node& input : inputs.children) {
    const Node* shape = input.find("shape");
    if (shape == nullptr && loose) regrid(input, from, to);
    const auto grid = std::ranges::find(input.children, "grid", &Node::key);
    if (shape != nullptr && grid != input.children.end() && has_extent(*shape)) regrid(*grid, from, to);
  }
  draft.set({"inputs"}, inputs);
}

void add_dim_reductions(const Dim& old, const Dim& dim, Knob& knob) {
  const auto names_dim = [name = dim.name](const Node& shape) {
    return std::ranges::count(shape.children, name, &Node::text) > 0;
  };
  for (const bool loose : {true, false}) {
    knob.push_back({fmt::format("{}: {} {}", dim.name, dim_json(dim).dump(), loose), [=](DerivedCase& draft) {
                      draft.set({"dims", dim.name}, dim_json(dim));
                      if (dim.size != old.size)
                        follow_with_grids(draft, names_dim, loose, old.size, dim.size);
                    }});
  }
}

}  // namespace

Json dim_json(const Dim& dim) {
  return dim.lengths.empty() ? Json(dim.size) : Json{{"size", dim.size}, {"lengths", dim.lengths}};
}

Knob dim_knob(const Dim& old) {
  Knob knob;
  for (const int64_t size : values_below(old.size)) {
    // With as much padding as before in proportion, and with as little.
    Dim scaled{old.name, size, old.lengths};
    Dim clipped = scaled;
    for (int64_t& length : scaled.lengths)
      length = std::min(length, std::max<int64_t>(1, length * size / old.size));
    for (int64_t& length : clipped.lengths)
      length = std::min(length, length < old.size ? std::max<int64_t>(1, size - 1) : size);
    add_dim_reductions(old, scaled, knob);
    add_dim_reductions(old, clipped, knob);
  }
  if (!old.lengths.empty()) add_dim_reductions(old, {old.name, old.size}, knob);
  for (size_t i = 0; i < old.lengths.size(); ++i) {
    for (const int64_t length : values_below(old.lengths[i])) {
      Dim shorter = old;
      shorter.lengths[i] = length;
      add_dim_reductions(old, shorter, knob);
    }
  }
  return knob;
}

Knob extent_knob(const std::string& input, size_t axis, int64_t old) {
  Knob knob;
  for (const int64_t size : values_below(old)) {
    for (const bool loose : {true, false}) {
      knob.push_back({fmt::format("{}[{}]: {} {}", input, axis, size, loose), [=](DerivedCase& draft) {
                        Node shape = *draft.find({"inputs", input, "shape"});
                        shape.children.at(axis).text = std::to_string(size);
                        draft.set({"inputs", input, "shape"}, shape);
                        follow_with_grids(draft, [](const Node&) { return false; }, loose, old, size);
                      }});
    }
  }
  return knob;
}

}  // namespace lockstep::explain
