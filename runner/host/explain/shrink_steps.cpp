#include "explain/shrink_steps.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>
#include <span>

#include "cases/scalar.h"
#include "explain/block_name.h"
#include "inputs/weights.h"

namespace lockstep::explain {
namespace {

// Returns a few values in [min_value, value).
std::set<int64_t> values_below(int64_t value, int64_t min_value = 1) {
  std::set<int64_t> values{min_value, 1, 2, 3, 4, value / 4, value / 2, 3 * value / 4, value - 1};
  std::erase_if(values, [&](int64_t each) { return each < min_value || each >= value; });
  return values;
}

// A dim in the syntax of a case file.
Json dim_json(const Dim& dim) {
  return dim.lengths.empty() ? Json(dim.size) : Json{{"size", dim.size}, {"lengths", dim.lengths}};
}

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

// For an input axis whose size is a number instead of a dim's name.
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

const Preset& only_preset(const Case& loaded) { return loaded.presets.at(kDefaultPreset); }

// Finds the config's depth settings by their usual names.
std::map<std::string, int64_t> depths_of(const Case& loaded) {
  constexpr std::array kEndings{"layers", "n_layer", "depth", "blocks", "layers_per_block"};
  std::map<std::string, int64_t> depths;
  for (const auto& [key, entry] : effective_config(loaded.model, only_preset(loaded))) {
    const auto ends = [&name = key](const char* ending) { return name.ends_with(ending); };
    if (entry.value.is_number_integer() && std::ranges::any_of(kEndings, ends))
      depths[key] = entry.value.get<int64_t>();
  }
  return depths;
}

ShrinkStep config_step(const std::string& key, int64_t value) {
  return {fmt::format("{}: {}", key, value),
          [=](DerivedCase& derived) { derived.set({"model", "config", key}, Json(value)); }};
}

ShrinkStep cell_step(std::string name, std::function<void(Cell&)> change) {
  return {std::move(name), [change = std::move(change)](DerivedCase& derived) {
            Cell cell = derived.cell();
            change(cell);
            cell.layout.tp_sequence = cell.layout.tp_sequence && cell.layout.degree("tp") > 1;
            derived.set_cell(std::move(cell));
          }};
}

void add_cell_steps(const Case& loaded, const Cell& current, std::vector<ShrinkGroup>& groups) {
  for (const NamedAxis& axis : current.layout.axes()) {
    ShrinkGroup& degrees = groups.emplace_back();
    for (const int64_t degree : values_below(axis.degree)) {
      degrees.push_back(cell_step(fmt::format("{}: {}", axis.name, degree), [=](Cell& cell) {
        cell.layout.set_degree(axis.name, static_cast<int>(degree));
      }));
    }
  }
  if (current.layout.tp_sequence)
    groups.push_back({cell_step("tp_sequence: false", [](Cell& cell) { cell.layout.tp_sequence = false; })});
  if (current.trim) groups.push_back({cell_step("padding: keep", [](Cell& cell) { cell.trim = false; })});
  // Without the patch that the reference has, the variant would differ for that reason alone.
  if (current.patch == kNoPatch || current.patch == loaded.reference.patch) return;
  ShrinkGroup& patches = groups.emplace_back();
  std::vector<std::string> parts = loaded.patches.at(current.patch).built_in;
  parts.insert(parts.begin(), kNoPatch);
  for (const std::string& part : parts) {
    if (part != current.patch)
      patches.push_back(cell_step("patch: " + part, [=](Cell& cell) { cell.patch = part; }));
  }
}

// Keeps `samples` samples. Lengths depend on the sample index, so the kept samples take the lengths from
// index `first` on.
ShrinkStep samples_step(const Case& loaded, int64_t batch, int64_t samples, int64_t first) {
  return {fmt::format("batch: {}, samples: {} from {}", batch, samples, first),
          [=, dims = only_preset(loaded).dims](DerivedCase& derived) {
            cell_step("", [&](Cell& cell) { cell.batch = batch; }).apply(derived);
            derived.set({"samples"}, Json(samples));
            for (const Dim& dim : dims) {
              const Node* lengths = derived.find({"dims", dim.name, "lengths"});
              if (lengths == nullptr || !lengths->is_list()) continue;
              Node kept{.kind = Node::Kind::list};
              const int64_t count = std::ssize(lengths->children);
              for (int64_t i = 0; i < std::min(samples, count); ++i)
                kept.children.push_back(lengths->children[(first + i) % count]);
              derived.set({"dims", dim.name, "lengths"}, kept);
            }
          }};
}

ShrinkGroup sample_steps(const Case& loaded, int64_t batch) {
  constexpr int64_t kMaxStarts = 4;
  const auto is_padded = [](const Dim& dim) { return dim.lengths.size() > 1; };
  const bool samples_differ = std::ranges::any_of(only_preset(loaded).dims, is_padded);
  ShrinkGroup group;
  for (const int64_t count : values_below(loaded.samples)) {
    for (int64_t first = 0; first < (samples_differ ? std::min(kMaxStarts, loaded.samples - count + 1) : 1);
         ++first)
      group.push_back(samples_step(loaded, std::min(batch, count), count, first));
  }
  for (const int64_t smaller : values_below(batch))
    group.push_back(samples_step(loaded, smaller, loaded.samples, 0));
  return group;
}

// A script has none.
std::span<const Node> inputs_of(const DerivedCase& derived) {
  const Node* inputs = derived.find({"inputs"});
  return inputs == nullptr ? std::span<const Node>() : inputs->children;
}

}  // namespace

std::vector<ShrinkGroup> depth_steps(const Case& loaded, const std::string& tap) {
  const size_t star = in_any_block(tap).find('*');
  const int64_t block = star == std::string::npos ? 0 : std::stoll(tap.substr(star, 9));
  const std::map<std::string, int64_t> depths = depths_of(loaded);
  std::vector<ShrinkGroup> groups;
  for (const auto& [key, depth] : depths) {
    // Depth 0 is safe to try for a built-in family, which rejects it where it is invalid.
    std::set<int64_t> values = values_below(depth, loaded.model.python ? 1 : 0);
    if (block + 1 < depth) values.insert(block + 1);
    ShrinkGroup& group = groups.emplace_back();
    for (const int64_t value : values) group.push_back(config_step(key, value));
  }
  for (const char* key : {"num_layers", "num_single_layers", "num_refiner_layers"}) {
    if (!loaded.model.python && !depths.contains(key))
      groups.push_back({config_step(key, 1), config_step(key, 2)});
  }
  return groups;
}

std::vector<ShrinkGroup> size_steps(const Case& loaded, const DerivedCase& derived) {
  std::vector<ShrinkGroup> groups;
  add_cell_steps(loaded, derived.cell(), groups);
  for (const Dim& dim : only_preset(loaded).dims) groups.push_back(dim_steps(dim));
  // Must follow the dims, because it selects from their lengths.
  groups.push_back(sample_steps(loaded, derived.cell().batch));
  for (const Node& input : inputs_of(derived)) {
    const Node* shape = input.find("shape");
    if (shape == nullptr) continue;
    // Skip a Python model's last axis: it usually holds channels, and only a run would show that it is fixed.
    for (size_t axis = 0; axis + (loaded.model.python ? 1 : 0) < shape->children.size(); ++axis) {
      if (const auto size = parse_integer(shape->children[axis].text))
        groups.push_back(input_axis_steps(input.key, axis, *size));
    }
  }
  return groups;
}

Json shrinkable_settings(const Case& loaded, const DerivedCase& derived) {
  const Cell& cell = derived.cell();
  Json settings{{"layout", layout_json(cell.layout)},
                {"patch", cell.patch},
                {"padding", cell.trim ? "trim" : "keep"},
                {"batch", cell.batch},
                {"samples", loaded.samples}};
  for (const auto& [key, depth] : depths_of(loaded)) settings["config." + key] = depth;
  for (const Dim& dim : only_preset(loaded).dims) settings["dims." + dim.name] = dim_json(dim);
  for (const Node& input : inputs_of(derived)) {
    const Node* shape = input.find("shape");
    if (shape == nullptr) continue;
    Json& written = settings["inputs." + input.key] = Json::array();
    for (const Node& extent : shape->children) {
      const std::optional<int64_t> size = parse_integer(extent.text);
      written.push_back(size ? Json(*size) : Json(extent.text));
    }
  }
  return settings;
}

}  // namespace lockstep::explain
