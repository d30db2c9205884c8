#include "stress/variation.h"

#include <fmt/format.h>

#include <algorithm>

#include "cases/limits.h"
#include "cases/sections.h"
#include "plan/check_case.h"
#include "stress/dependent_inputs.h"

namespace lockstep {
namespace {

Node node_of(const Json& value) {
  if (value.is_null()) return {};
  if (value.is_string()) return {Node::Kind::scalar, true, value.get<std::string>()};
  if (value.is_primitive()) return {Node::Kind::scalar, false, value.dump()};
  Node node{value.is_array() ? Node::Kind::list : Node::Kind::mapping};
  node.children.reserve(value.size());
  for (auto item = value.begin(); item != value.end(); ++item)
    node.children.emplace_back(node_of(*item)).key = value.is_object() ? item.key() : "";
  return node;
}

// Returns a mapping's entry, and adds it if it is absent. An empty node becomes a mapping.
Node& entry_of(Node& mapping, const std::string& key) {
  if (mapping.is_null()) mapping.kind = Node::Kind::mapping;
  const auto found = std::ranges::find(mapping.children, key, &Node::key);
  return found != mapping.children.end() ? *found : mapping.children.emplace_back(Node{.key = key});
}

void set_entry(Node& mapping, const std::string& key, Node value) {
  value.key = key;
  entry_of(mapping, key) = std::move(value);
}

// A case may write a list of one item as just the item.
Node& as_list(Node& node) {
  if (node.is_list()) return node;
  Node list{.kind = Node::Kind::list, .key = node.key};
  if (!node.is_null()) list.children.push_back(node);
  return node = std::move(list);
}

// Returns an input of the new preset, first copying it from the top-level inputs if needed.
Node& own_input(Node& preset, const Node& root, const std::string& name) {
  Node& inputs = entry_of(preset, "inputs");
  if (inputs.find(name) == nullptr) set_entry(inputs, name, *root.find("inputs")->find(name));
  return entry_of(inputs, name);
}

// Returns the axes, written as numbers, that the dim of a variation stands for. None for a dim of the case.
std::vector<UnnamedAxis> axes_called(const std::string& name, const Case& test_case, const Preset& base) {
  if (test_case.model.is_python()) {
    const std::vector<PlainSize> sizes = plain_sizes(base);
    const auto found = std::ranges::find(sizes, name, [](const PlainSize& each) { return each.dim.name; });
    return found == sizes.end() ? std::vector<UnnamedAxis>() : found->axes;
  }
  std::vector<UnnamedAxis> axes = unnamed_axes(base);
  std::erase_if(axes, [&](const UnnamedAxis& axis) { return axis.name() != name; });
  return axes;
}

Node preset_node(const Node& root, const Case& test_case, const Variation& variation) {
  Preset base = test_case.presets.at(variation.base);
  const Node* presets = root.find("presets");
  const Node* written = presets == nullptr ? nullptr : presets->find(variation.base);
  Node preset = written == nullptr ? Node() : *written;
  for (auto key = variation.stress.begin(); key != variation.stress.end(); ++key)
    set_entry(entry_of(preset, "stress"), key.key(), node_of(*key));
  bool has_numbers = false;
  for (const Dim& dim : variation.dims) {
    const std::vector<UnnamedAxis> axes = axes_called(dim.name, test_case, base);
    has_numbers |= !axes.empty();
    for (const UnnamedAxis& axis : axes)
      entry_of(own_input(preset, root, axis.input), "shape").children.at(axis.axis) = node_of(dim.size);
    if (axes.empty()) {
      const Json value =
          dim.lengths.empty() ? Json(dim.size) : Json{{"size", dim.size}, {"lengths", dim.lengths}};
      set_entry(entry_of(preset, "dims"), dim.name, node_of(value));
    }
  }
  if (variation.dims.empty()) return preset;
  if (has_numbers && test_case.model.is_python()) base = with_plain_sizes_named(std::move(base));
  for (const InputSpec& input : base.inputs) {
    const std::optional<Json> keys = adapt_to_dims(input, base, variation.dims);
    if (!keys)
      throw InputError(input.where, fmt::format("input '{}' can't be adapted to the new dims", input.name));
    for (auto key = keys->begin(); key != keys->end(); ++key)
      set_entry(own_input(preset, root, input.name), key.key(), node_of(*key));
  }
  return preset;
}

void extend_selector(Node& selector, const Variation& variation) {
  if (selector.find("preset") == nullptr) return;
  std::vector<Node>& presets = as_list(entry_of(selector, "preset")).children;
  if (std::ranges::count(presets, variation.base, &Node::text) > 0)
    presets.push_back(node_of(variation.name));
}

void add_variation(Node& root, const Case& test_case, const Variation& variation) {
  Node preset = preset_node(root, test_case, variation);
  set_entry(entry_of(root, "presets"), variation.name, std::move(preset));
  if (root.find("expect") != nullptr) {
    for (Node& expected : as_list(entry_of(root, "expect")).children)
      extend_selector(entry_of(expected, "match"), variation);
  }
  Node& matrix = entry_of(root, "matrix");
  entry_of(matrix, "preset").children.push_back(node_of(variation.name));
  if (matrix.find("exclude") == nullptr) return;
  for (Node& selector : as_list(entry_of(matrix, "exclude")).children) extend_selector(selector, variation);
}

}  // namespace

std::vector<UnnamedAxis> unnamed_axes(const Preset& preset) {
  std::vector<UnnamedAxis> axes;
  for (const InputSpec& input : preset.inputs) {
    const auto* tensor = std::get_if<TensorSpec>(&input.kind);
    if (tensor == nullptr || !tensor->shape || std::ranges::none_of(*tensor->shape, &Extent::is_batch))
      continue;
    for (size_t axis = 0; axis < tensor->shape->size(); ++axis) {
      const std::vector<Dim>& terms = (*tensor->shape)[axis].terms;
      if (terms.size() == 1 && terms[0].name.empty()) axes.push_back({input.name, axis, terms[0].size});
    }
  }
  return axes;
}

Case with_variations(const Case& test_case, const std::vector<Variation>& variations) {
  Diagnostics errors(limits::kErrors);
  const std::string label = test_case.file.string() + " under --stress";
  const Source before(label, test_case.resolved);
  Node root = parse_yaml(before, 0, errors);
  set_entry(entry_of(root, "matrix"), "preset", node_of(test_case.matrix.presets));
  for (const Variation& variation : variations) add_variation(root, test_case, variation);

  const Source after(label, write_yaml(root, {}));
  const Node varied = parse_yaml(after, 0, errors);
  Reader reader(errors, std::filesystem::absolute(test_case.file).parent_path());
  Case result = read_case(reader, varied, varied, test_case.file);
  errors.throw_if_any();
  return result;
}

bool is_valid_variation(const Case& test_case, const Variation& variation) {
  try {
    check_case(with_variations(test_case, {variation}));
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace lockstep
