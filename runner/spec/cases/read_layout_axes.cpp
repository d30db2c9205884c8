#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "cases/limits.h"
#include "cases/sections.h"

namespace lockstep {
namespace {

Names standard_axes() { return {"dp", "ring", "ulysses", "sp", "tp", "cfg", "pp", "ep", "fsdp"}; }

// The other keys that stand beside an axis: in a layout, in an id and in a placement.
bool is_reserved_key(const std::string& name) {
  static const Names keys{"tp_sequence", "options",     "seed",       "dtype",
                          "batch",       "preset",      "padding",    "patch",
                          "shard",       "segments",    "order",      "replicated_segments",
                          "sample_axis", "padded_axis", "padded_dims"};
  return std::ranges::count(keys, name) > 0;
}

// Returns "" for a good name.
std::string problem_with_axis(const std::string& name, const Names& earlier) {
  const auto is_plain = [](unsigned char c) { return c < 128 && (std::isalnum(c) != 0 || c == '_'); };
  if (std::ranges::count(standard_axes(), name) > 0) return "every case has that axis already";
  if (is_reserved_key(name)) return "it is a key of layouts, ids or placements";
  if (std::ranges::count(earlier, name) > 0) return "it is listed twice";
  if (!std::ranges::all_of(name, is_plain) || std::isalpha(name.front()) == 0)
    return "it must be a letter followed by letters, digits and '_', all in ASCII";
  if (name.size() > limits::kNameBytes)
    return fmt::format("it is over the limit of {} bytes", limits::kNameBytes);
  return "";
}

}  // namespace

Scope read_own_axes(Reader& reader, const Fields& top) {
  const size_t before = reader.failures();
  const Node* node = top.get("axes");
  if (items_of(node).size() > limits::kOwnAxes) {
    reader.fail(node->key_at, fmt::format("'axes' is over the limit of {} names", limits::kOwnAxes));
    return {{}, false};
  }
  Names names;
  for (const Node& item : items_of(node)) {
    const std::optional<std::string> name = reader.text(&item);
    if (!name) continue;
    if (const std::string problem = problem_with_axis(*name, names); problem.empty()) {
      names.push_back(*name);
    } else {
      reader.fail(item.at, fmt::format("{} can't be the name of an axis: {}", in_quotes(*name), problem));
    }
  }
  return {names, reader.failures() == before && !top.may_be_misspelled("axes")};
}

Scope with_standard_axes(const Scope& own) { return {joined(standard_axes(), own.names), own.complete}; }

Names axis_keys_in(const Node& node, const Scope& layout_axes, const Names& other_keys) {
  Names keys = layout_axes.names;
  if (layout_axes.complete) return keys;
  for (const Node& entry : node.children) {
    if (std::ranges::count(keys, entry.key) + std::ranges::count(other_keys, entry.key) == 0)
      keys.push_back(entry.key);
  }
  return keys;
}

}  // namespace lockstep
