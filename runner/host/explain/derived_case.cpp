#include "explain/derived_case.h"

#include <algorithm>
#include <set>

namespace lockstep::explain {
namespace {

// SomeNode is Node or const Node.
template <typename SomeNode>
SomeNode* find_node(SomeNode& root, std::span<const std::string> path) {
  SomeNode* node = &root;
  for (const std::string& key : path) {
    const auto found = std::ranges::find(node->children, key, &Node::key);
    if (!node->is_mapping() || found == node->children.end()) return nullptr;
    node = &*found;
  }
  return node;
}

void add_patch_and_dependencies(const Node& patches, const std::string& name, std::set<std::string>& used) {
  const Node* patch = patches.find(name);
  const Node* use = patch == nullptr ? nullptr : patch->find("use");
  if (!used.insert(name).second || use == nullptr) return;
  if (use->is_scalar()) add_patch_and_dependencies(patches, use->text, used);
  for (const Node& item : use->children) add_patch_and_dependencies(patches, item.text, used);
}

}  // namespace

DerivedCase::DerivedCase(const Case& original, Cell cell)
    : root_(parse(original.resolved)), reference_patch_(original.reference.patch) {
  const bool has_mesh =
      original.model.python || (original.reference.model && original.reference.model->python);
  for (const NamedAxis& axis : original.axes_of(cell.layout)) {
    const auto uses = [&](const Located<Layout>& layout) { return layout.value.degree(axis.name) > 1; };
    if (has_mesh && std::ranges::any_of(original.matrix.layouts, uses)) mesh_axes_.push_back(axis.name);
  }
  inline_preset(cell.preset);
  for (const char* key : {"schema", "name", "tags", "expect", "presets", "store"}) erase({key});
  cell.preset = kDefaultPreset;
  set_cell(std::move(cell));
}

void DerivedCase::set_cell(Cell cell) {
  cell_ = std::move(cell);
  Json matrix{{"seed", cell_.seed}, {"dtype", name_of(cell_.dtype)}, {"batch", cell_.batch}};
  if (cell_.trim) matrix["padding"] = "trim";
  if (cell_.patch != kNoPatch) matrix["patch"] = cell_.patch;
  matrix["layout"] = Json::array({layout_json(cell_.layout)});
  for (const std::string& axis : mesh_axes_) {
    if (cell_.layout.degree(axis) > 1) continue;
    const Json named_only{{axis, 2}};
    matrix["layout"].push_back(named_only);
    matrix["exclude"].push_back({{"layout", named_only}});
  }
  set({"matrix"}, matrix);
}

const Node* DerivedCase::find(const Path& path) const { return find_node(root_, path); }

void DerivedCase::set(const Path& path, const Json& value) { set(path, parse(value.dump())); }

void DerivedCase::set(const Path& path, Node value) {
  Node* target = &root_;
  for (const std::string& key : path) {
    if (!target->is_mapping()) *target = {.kind = Node::Kind::mapping, .key = target->key};
    const auto found = std::ranges::find(target->children, key, &Node::key);
    target = found != target->children.end() ? &*found : &target->children.emplace_back(Node{.key = key});
  }
  value.key = path.back();
  *target = std::move(value);
}

void DerivedCase::erase(const Path& path) {
  if (Node* parent = find_node(root_, std::span(path).first(path.size() - 1)))
    std::erase_if(parent->children, [&](const Node& child) { return child.key == path.back(); });
}

std::string DerivedCase::text(const std::string& name) const {
  return "schema: 1\nname: " + yaml_string(name) + "\n" + write_yaml(without_unused_patches(), {});
}

Node DerivedCase::parse(const std::string& yaml) {
  Diagnostics errors;
  Node node = parse_yaml(sources_->emplace_back("a derived case", yaml), 0, errors);
  errors.throw_if_any();
  return node;
}

void DerivedCase::inline_preset(const std::string& name) {
  const Node* found = find({"presets", name});
  if (found == nullptr) return;
  // Copied, because set() changes the tree.
  const Node preset = *found;
  const auto overlay = [&](const Node* section, const Path& target) {
    if (section == nullptr) return;
    if (section->is_scalar()) set(target, *section);
    for (const Node& entry : section->children) {
      Path path = target;
      path.push_back(entry.key);
      set(path, entry);
    }
  };
  overlay(find_node(preset, Path{"model", "config"}), {"model", "config"});
  overlay(preset.find("config"), {"model", "config"});
  overlay(preset.find("dims"), {"dims"});
  overlay(preset.find("inputs"), {"inputs"});
  overlay(preset.find("stress"), {"stress"});
}

Node DerivedCase::without_unused_patches() const {
  Node root = root_;
  Node* patches = find_node(root, Path{"patches"});
  if (patches == nullptr) return root;
  std::set<std::string> used;
  for (const std::string& name : {cell_.patch, reference_patch_})
    add_patch_and_dependencies(*patches, name, used);
  std::erase_if(patches->children, [&](const Node& patch) { return !used.contains(patch.key); });
  if (patches->children.empty())
    std::erase_if(root.children, [](const Node& each) { return each.key == "patches"; });
  return root;
}

}  // namespace lockstep::explain
