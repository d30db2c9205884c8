#include "explain/shrink_steps.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "cases/scalar.h"
#include "explain/range_text.h"
#include "inputs/weights.h"

namespace lockstep::explain {
namespace {

const Preset& only_preset(const Case& loaded) { return loaded.presets.at(kDefaultPreset); }

// By the names that models usually give such settings.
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

Reduction of_setting(const std::string& key, int64_t value) {
  return {fmt::format("{}: {}", key, value),
          [=](DerivedCase& draft) { draft.set({"model", "config", key}, Json(value)); }};
}

Reduction of_cell(std::string name, std::function<void(Cell&)> change) {
  return {std::move(name), [change = std::move(change)](DerivedCase& draft) {
            Cell cell = draft.cell();
            change(cell);
            cell.layout.tp_sequence = cell.layout.tp_sequence && cell.layout.degree("tp") > 1;
            draft.set_cell(std::move(cell));
          }};
}

void add_cell_knobs(const Case& loaded, const Cell& now, std::vector<Knob>& knobs) {
  for (const NamedAxis& axis : now.layout.axes()) {
    Knob& degrees = knobs.emplace_back();
    for (const int64_t degree : values_below(axis.degree)) {
      degrees.push_back(of_cell(fmt::format("{}: {}", axis.name, degree), [=](Cell& cell) {
        cell.layout.set_degree(axis.name, static_cast<int>(degree));
      }));
    }
  }
  if (now.layout.tp_sequence)
    knobs.push_back({of_cell("tp_sequence: false", [](Cell& cell) { cell.layout.tp_sequence = false; })});
  if (now.trim) knobs.push_back({of_cell("padding: keep", [](Cell& cell) { cell.trim = false; })});
  if (now.patch == kNoPatch) return;
  Knob& patches = knobs.emplace_back();
  std::vector<std::string> parts = loaded.patches.at(now.patch).built_in;
  parts.insert(parts.begin(), kNoPatch);
  for (const std::string& part : parts) {
    if (part != now.patch)
      patches.push_back(of_cell("patch: " + part, [=](Cell& cell) { cell.patch = part; }));
  }
}

// A sample's length depends on its index, so the samples that stay take those of the ones from `first` on.
Reduction of_samples(const Case& loaded, int64_t batch, int64_t samples, int64_t first) {
  return {fmt::format("batch: {}, samples: {} from {}", batch, samples, first),
          [=, dims = only_preset(loaded).dims](DerivedCase& draft) {
            of_cell("", [&](Cell& cell) { cell.batch = batch; }).apply(draft);
            draft.set({"samples"}, Json(samples));
            for (const Dim& dim : dims) {
              const Node* lengths = draft.find({"dims", dim.name, "lengths"});
              if (lengths == nullptr || !lengths->is_list()) continue;
              Node kept{.kind = Node::Kind::list};
              const int64_t count = std::ssize(lengths->children);
              for (int64_t i = 0; i < std::min(samples, count); ++i)
                kept.children.push_back(lengths->children[(first + i) % count]);
              draft.set({"dims", dim.name, "lengths"}, kept);
            }
          }};
}

Knob sample_knob(const Case& loaded, int64_t batch) {
  constexpr int64_t kMostStarts = 4;
  const auto is_padded = [](const Dim& dim) { return dim.lengths.size() > 1; };
  const bool samples_differ = std::ranges::any_of(only_preset(loaded).dims, is_padded);
  Knob knob;
  for (const int64_t count : values_below(loaded.samples)) {
    for (int64_t first = 0; first < (samples_differ ? std::min(kMostStarts, loaded.samples - count + 1) : 1);
         ++first)
      knob.push_back(of_samples(loaded, std::min(batch, count), count, first));
  }
  for (const int64_t smaller : values_below(batch))
    knob.push_back(of_samples(loaded, smaller, loaded.samples, 0));
  return knob;
}

}  // namespace

std::set<int64_t> values_below(int64_t value, int64_t least) {
  std::set<int64_t> values{least, 1, 2, 3, 4, value / 4, value / 2, 3 * value / 4, value - 1};
  std::erase_if(values, [&](int64_t each) { return each < least || each >= value; });
  return values;
}

std::vector<Knob> depth_knobs(const Case& loaded, const std::string& tap) {
  const size_t star = in_any_block(tap).find('*');
  const int64_t block = star == std::string::npos ? 0 : std::stoll(tap.substr(star, 9));
  const std::map<std::string, int64_t> depths = depths_of(loaded);
  std::vector<Knob> knobs;
  for (const auto& [key, depth] : depths) {
    // A built-in family refuses a depth of 0 where it makes no sense.
    std::set<int64_t> values = values_below(depth, loaded.model.python ? 1 : 0);
    if (block + 1 < depth) values.insert(block + 1);
    Knob& knob = knobs.emplace_back();
    for (const int64_t value : values) knob.push_back(of_setting(key, value));
  }
  for (const char* key : {"num_layers", "num_single_layers", "num_refiner_layers"}) {
    if (!loaded.model.python && !depths.contains(key))
      knobs.push_back({of_setting(key, 1), of_setting(key, 2)});
  }
  return knobs;
}

std::vector<Knob> size_knobs(const Case& loaded, const DerivedCase& draft) {
  std::vector<Knob> knobs;
  add_cell_knobs(loaded, draft.cell(), knobs);
  for (const Dim& dim : only_preset(loaded).dims) knobs.push_back(dim_knob(dim));
  // After the dims, whose lengths it picks from.
  knobs.push_back(sample_knob(loaded, draft.cell().batch));
  for (const Node& input : draft.find({"inputs"})->children) {
    const Node* shape = input.find("shape");
    if (shape == nullptr) continue;
    // The last axis mostly holds channels, and only a run would show that a Python model needs them all.
    for (size_t axis = 0; axis + (loaded.model.python ? 1 : 0) < shape->children.size(); ++axis) {
      if (const auto size = parse_integer(shape->children[axis].text))
        knobs.push_back(extent_knob(input.key, axis, *size));
    }
  }
  return knobs;
}

Json extents_of(const Case& loaded, const DerivedCase& draft) {
  const Cell& cell = draft.cell();
  Json extents{{"layout", layout_json(cell.layout)},
               {"patch", cell.patch},
               {"padding", cell.trim ? "trim" : "keep"},
               {"batch", cell.batch},
               {"samples", loaded.samples}};
  for (const auto& [key, depth] : depths_of(loaded)) extents["config." + key] = depth;
  for (const Dim& dim : only_preset(loaded).dims) extents["dims." + dim.name] = dim_json(dim);
  for (const Node& input : draft.find({"inputs"})->children) {
    const Node* shape = input.find("shape");
    if (shape == nullptr) continue;
    Json& written = extents["inputs." + input.key] = Json::array();
    for (const Node& extent : shape->children) {
      const std::optional<int64_t> size = parse_integer(extent.text);
      written.push_back(size ? Json(*size) : Json(extent.text));
    }
  }
  return extents;
}

}  // namespace lockstep::explain
