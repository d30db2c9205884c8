#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "cases/paths.h"
#include "cases/sections.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxAxisIndex = 64;

// Returns make(node.text), and writes that result into Case::resolved in place of the node.
template <typename Make>
std::string resolve_text(Reader& reader, const Node& node, const Make& make) {
  try {
    std::string text = make(node.text);
    reader.edits().texts[&node] = escape_variables(text);
    return text;
  } catch (const std::invalid_argument& error) {
    reader.fail(node.at, error);
    return "";
  }
}

bool is_dotted_name(const std::string& text) {
  const auto fits = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.' || c > 127; };
  return std::ranges::all_of(text, fits) && ("." + text + ".").find("..") == std::string::npos;
}

std::string absolute_entries(const std::string& list, const std::filesystem::path& folder) {
  Names entries;
  std::istringstream stream(list);
  for (std::string entry; std::getline(stream, entry, ':');) {
    if (!entry.empty()) entries.push_back(resolve_path(escape_variables(entry), folder).string());
  }
  return fmt::format("{}", fmt::join(entries, ":"));
}

std::optional<int> read_axis(Reader& reader, const Node* node) {
  const auto axis = reader.integer(node, -kMaxAxisIndex, kMaxAxisIndex);
  return axis ? std::optional(static_cast<int>(*axis)) : std::nullopt;
}

Names shard_keys() { return {"shard", "segments", "order", "replicated_segments"}; }

// Ranks that hold every segment whole hold no shard, so at least one must be left.
void read_replicated_segments(Reader& reader, const Node& node, Spread& spread) {
  std::vector<int64_t>& indices = spread.replicated_segments;
  for (const Node& item : reader.one_or_more(&node)) {
    const auto index = reader.integer(&item, 0, std::ssize(spread.segments) - 1);
    if (index && std::ranges::count(indices, *index) > 0) {
      reader.fail(item.at, fmt::format("'replicated_segments' has {} twice", *index));
    } else if (index) {
      indices.push_back(*index);
    }
  }
  std::ranges::sort(indices);
  if (indices.size() == spread.segments.size())
    reader.fail(node.key_at, "'replicated_segments' leaves no segment to split; write 'replicated'");
}

Spread read_shard(Reader& reader, const Fields& fields) {
  Spread spread{Spread::Kind::shard, read_axis(reader, fields.require("shard")).value_or(0)};
  const Node* replicated = fields.get("replicated_segments");
  for (const Node& item :
       reader.one_or_more(replicated == nullptr ? fields.get("segments") : fields.require("segments")))
    spread.segments.push_back(reader.integer(&item, 1, std::numeric_limits<int32_t>::max()).value_or(1));
  if (replicated != nullptr && !spread.segments.empty())
    read_replicated_segments(reader, *replicated, spread);
  const auto order = reader.choice(fields.get("order"), "order", {{"contiguous", "zigzag", "striped"}});
  if (order == "zigzag") spread.order = Spread::Order::zigzag;
  if (order == "striped") spread.order = Spread::Order::striped;
  return spread;
}

Spread read_spread(Reader& reader, const Node& node) {
  if (node.is_mapping()) return read_shard(reader, Fields(reader, &node, "a shard", shard_keys()));
  const bool partial = reader.choice(&node, "placement", {{"replicated", "partial"}}) == "partial";
  return {partial ? Spread::Kind::partial : Spread::Kind::replicated};
}

StatedPlacement read_placement(Reader& reader, const Node& entry, const Scope& layout_axes, bool is_script) {
  StatedPlacement placement{entry.key};
  const Names other_keys = joined(shard_keys(), {"sample_axis", "padded_axis", "padded_dims"});
  Names axes = axis_keys_in(entry, layout_axes, other_keys);
  if (!is_script) std::erase_if(axes, splits_batch);
  const auto on_every_axis = [&](const Spread& spread) {
    for (const std::string& axis : axes) placement.spreads[axis] = spread;
  };
  if (!entry.is_mapping()) {
    on_every_axis(read_spread(reader, entry));
    return placement;
  }
  const Fields fields(reader, &entry, "the placement of " + in_quotes(entry.key), joined(other_keys, axes));
  if (std::ranges::any_of(shard_keys(), [&](const std::string& key) { return fields.get(key) != nullptr; }))
    on_every_axis(read_shard(reader, fields));
  for (const std::string& axis : axes) {
    if (const Node* node = fields.get(axis)) placement.spreads[axis] = read_spread(reader, *node);
  }
  if (const Node* node = fields.get("sample_axis"))
    placement.sample_axis.emplace(node->text == "none" ? std::nullopt : read_axis(reader, node));
  const Node* dims = fields.get("padded_dims");
  if (const Node* node = dims == nullptr ? fields.get("padded_axis") : fields.require("padded_axis")) {
    auto& padding = placement.padding.emplace();
    if (node->text != "none") padding = {read_axis(reader, node).value_or(0), reader.texts(dims)};
  }
  return placement;
}

}  // namespace

std::string read_target(Reader& reader, const Node* node) {
  if (!reader.text(node)) return "";
  return resolve_text(reader, *node, [&](const std::string& written) {
    std::string text = expand_variables(written);
    const std::string source = source_of(text);
    const bool is_file = source.ends_with(".py");
    if (source == text || !is_dotted_name(text.substr(source.size() + 1)) ||
        !(is_file || is_dotted_name(source))) {
      throw std::invalid_argument(in_quotes(text) + " is neither 'file.py:name' nor 'package.module:name'");
    }
    if (!is_file) return text;
    const std::filesystem::path file = resolve_path(escape_variables(source), reader.folder());
    std::error_code ignored;
    if (!is_regular_file(file, ignored)) throw std::invalid_argument("there is no file " + file.string());
    return file.string() + text.substr(source.size());
  });
}

Variables read_variables(Reader& reader, const Node* node) {
  Variables variables;
  for (const Node& entry : reader.entries(node)) {
    if (entry.key.empty() || entry.key.find('=') != std::string::npos) {
      reader.fail(entry.key_at, in_quotes(entry.key) + " can't be the name of a variable");
    } else if (!entry.is_scalar()) {
      reader.reject(entry, "a string");
    } else {
      variables[entry.key] = resolve_text(reader, entry, [&](const std::string& written) {
        const std::string value = expand_variables(written);
        return entry.key == "PYTHONPATH" ? absolute_entries(value, reader.folder()) : value;
      });
    }
  }
  return variables;
}

const Names& python_keys() {
  static const Names keys{"python", "interpreter", "env",     "setup",  "parallelize",
                          "call",   "placements",  "command", "folder", "pipeline"};
  return keys;
}

void read_python(Reader& reader, const Fields& fields, const Scope& layout_axes, PythonSpec& python) {
  for (const auto& [key, target] : {std::pair{"python", &python.model}, std::pair{"setup", &python.setup},
                                    std::pair{"call", &python.call}}) {
    if (const Node* node = fields.get(key)) *target = read_target(reader, node);
  }
  if (const Node* node = fields.get("parallelize")) {
    python.parallelize =
        node->text.find(':') != std::string::npos
            ? read_target(reader, node)
            : reader
                  .choice(node, "adapter",
                          {{"diffusers", "dtensor", "fsdp", "transformers", "file.py:function"}})
                  .value_or("");
  }
  if (const Node* node = fields.get("interpreter"); reader.text(node)) {
    // A name without a slash is looked up on PATH.
    python.interpreter = resolve_text(reader, *node, [&](const std::string& written) {
      const std::string text = expand_variables(written);
      return text.find('/') == std::string::npos ? text : resolve_path(written, reader.folder()).string();
    });
  }
  if (const Node* node = fields.get("env")) python.env = read_variables(reader, node);
  if (const Node* node = fields.get("placements")) {
    python.placements.clear();
    const bool is_script = !python.command.empty() || fields.get("command") != nullptr;
    for (const Node& entry : reader.entries(node))
      python.placements.push_back(read_placement(reader, entry, layout_axes, is_script));
  }
}

Renames read_renames(Reader& reader, const Node* node) {
  Renames rules;
  for (const Node& entry : reader.entries(node)) {
    if (!entry.is_scalar() || entry.key.empty()) {
      reader.reject(entry, "the subject's name for it");
    } else if (std::ranges::count(entry.text, '*') > std::ranges::count(entry.key, '*')) {
      reader.fail(entry.at,
                  fmt::format("{} has more '*' than {}", in_quotes(entry.text), in_quotes(entry.key)));
    } else {
      rules.push_back({entry.key, entry.text});
    }
  }
  return rules;
}

}  // namespace lockstep
