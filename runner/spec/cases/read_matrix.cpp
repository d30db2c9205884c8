#include <fmt/format.h>

#include <set>

#include "cases/limits.h"
#include "cases/sections.h"

namespace lockstep {
namespace {

Names axis_keys() { return {"preset", "seed", "dtype", "batch", "padding", "patch", "layout"}; }

// With `as_pattern`, a degree may be "*".
std::optional<Selector::LayoutPattern> read_degrees(Reader& reader, const Node& node,
                                                    const Scope& layout_axes, bool as_pattern) {
  if (!node.is_mapping()) {
    reader.reject(node, "a mapping such as {tp: 2}, or {} for one rank");
    return std::nullopt;
  }
  const size_t before = reader.failures();
  const Names other_keys{"tp_sequence", "options"};
  const Names axes = axis_keys_in(node, layout_axes, other_keys);
  const Fields fields(reader, &node, "a layout", joined(axes, other_keys));

  Selector::LayoutPattern pattern;
  for (const std::string& axis : axes) {
    const Node* degree = fields.written(axis);
    if (degree == nullptr) continue;
    if (as_pattern && degree->text == "*") {
      pattern.wildcards.push_back(degree->key);
    } else {
      pattern.layout.set_degree(axis,
                                static_cast<int>(reader.integer(degree, 1, limits::kRanks).value_or(1)));
      pattern.named.push_back(degree->key);
    }
  }
  if (const auto sequence = reader.boolean(fields.written("tp_sequence"))) {
    pattern.layout.tp_sequence = *sequence;
    pattern.named.emplace_back("tp_sequence");
  }
  if (const Node* options = fields.get("options"); !reader.entries(options).empty()) {
    pattern.layout.options = reader.json(*options);
    pattern.named.emplace_back("options");
  }
  if (reader.failures() > before) return std::nullopt;
  return pattern;
}

// Reads the values that the axes of a matrix and of a selector have in common.
class AxisReader {
 public:
  AxisReader(Reader& reader, const Fields& fields) : reader_(reader), fields_(fields) {}

  template <typename Axes>
  void read_into(Axes& axes, const AxisNames& names) {
    axes.presets = named("preset", names.presets);
    axes.patches = named("patch", names.patches);
    for (const std::string& padding : named("padding", {{"keep", "trim"}}))
      axes.trims.push_back(padding == "trim");
    for (const Node& item : values("seed")) add(axes.seeds, reader_.integer(&item), item);
    for (const Node& item : values("batch"))
      add(axes.batches, reader_.integer(&item, 1, limits::kSamples), item);
    for (const Node& item : values("dtype")) {
      const auto dtype = reader_.dtype(&item, {DType::float32, DType::bfloat16, DType::float16});
      if (dtype && is_new(item, std::string(name_of(*dtype)))) axes.dtypes.push_back(*dtype);
    }
  }

  std::span<const Node> values(const std::string& axis) { return reader_.one_or_more(fields_.get(axis)); }

  bool is_new(const Node& item, const std::string& label) {
    const bool is_first = seen_.emplace(item.key, label).second;
    if (!is_first) reader_.fail(item.at, fmt::format("{} has {} twice", in_quotes(item.key), label));
    return is_first;
  }

 private:
  Names named(const std::string& axis, const Scope& known) {
    Names names;
    for (const Node& item : values(axis)) {
      const auto name = reader_.choice(&item, axis, known);
      if (name && is_new(item, *name)) names.push_back(*name);
    }
    return names;
  }

  void add(std::vector<int64_t>& axis, std::optional<int64_t> value, const Node& item) {
    if (value && is_new(item, std::to_string(*value))) axis.push_back(*value);
  }

  Reader& reader_;
  const Fields& fields_;
  std::set<std::pair<std::string, std::string>> seen_;
};

}  // namespace

std::optional<Layout> read_layout(Reader& reader, const Node& node, const Scope& layout_axes) {
  const auto pattern = read_degrees(reader, node, layout_axes, false);
  if (!pattern) return std::nullopt;
  const Layout& layout = pattern->layout;
  // Enough axes would overflow any integer.
  double ranks = 1;
  for (const NamedAxis& axis : layout.axes()) ranks *= axis.degree;
  if (ranks > limits::kRanks) {
    reader.fail(node.at,
                fmt::format("this layout needs {:.0f} ranks, over the limit of {}", ranks, limits::kRanks));
  } else if (layout.degree("sp") > 1 && layout.degree("ring") > 1) {
    reader.fail(node.at, "'sp' can't go with 'ring': one gathers the keys that the other rotates");
  } else if (layout.tp_sequence && layout.degree("tp") == 1) {
    reader.fail(node.at, "'tp_sequence' needs 'tp' above 1");
  } else {
    return layout;
  }
  return std::nullopt;
}

Matrix read_axes(Reader& reader, const Node* node, const AxisNames& names) {
  const Fields fields(reader, node, "'matrix'", joined(axis_keys(), {"exclude"}));
  Matrix matrix;
  AxisReader axes(reader, fields);
  axes.read_into(matrix, names);
  for (const Node& item : axes.values("layout")) {
    const auto layout = read_layout(reader, item, names.layout_axes);
    if (layout && axes.is_new(item, "{" + layout_label(*layout) + "}"))
      matrix.layouts.push_back({*layout, item.at.location()});
  }

  const Cell defaults;
  // An invalid preset axis stays empty, because the default preset may be incomplete and cause false errors.
  if (fields.get("preset") == nullptr && !fields.may_be_misspelled("preset"))
    matrix.presets = {defaults.preset};
  if (matrix.seeds.empty()) matrix.seeds = {defaults.seed};
  if (matrix.dtypes.empty()) matrix.dtypes = {defaults.dtype};
  if (matrix.batches.empty()) matrix.batches = {defaults.batch};
  if (matrix.trims.empty()) matrix.trims.push_back(defaults.trim);
  if (matrix.patches.empty()) matrix.patches = {defaults.patch};
  if (matrix.layouts.empty()) matrix.layouts.push_back({defaults.layout});

  if (const double cells = cell_count(matrix); node != nullptr && cells > limits::kCells) {
    reader.fail(node->key_at,
                fmt::format("the matrix has {} cells, over the limit of {}", cells, limits::kCells));
  }
  return matrix;
}

std::optional<Selector> read_selector(Reader& reader, const Node& node, const AxisNames& names) {
  if (!node.is_mapping()) {
    reader.reject(node, "a selector such as {dtype: bfloat16}");
    return std::nullopt;
  }
  const size_t before = reader.failures();
  const Fields fields(reader, &node, "a selector", axis_keys());
  // An empty axis would match every cell.
  for (const std::string& key : axis_keys()) {
    if (const Node* axis = fields.written(key); axis != nullptr && axis->is_null())
      reader.reject(*axis, "at least one value");
  }
  Selector selector{.where = node.at.location()};
  AxisReader axes(reader, fields);
  axes.read_into(selector, names);
  for (const Node& item : axes.values("layout")) {
    if (auto pattern = read_degrees(reader, item, names.layout_axes, true))
      selector.layouts.push_back(std::move(*pattern));
  }
  if (reader.failures() > before) return std::nullopt;
  return selector;
}

}  // namespace lockstep
