#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "cases/yaml.h"

namespace lockstep {
namespace {

// True for every number and boolean, so quoting the other scalars changes no value's type.
bool is_safe_unquoted(std::string_view text) {
  const auto is_safe = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '.' || letter == '+' || letter == '-';
  };
  return std::ranges::all_of(text, is_safe) && text.find_first_not_of(".+-") != std::string_view::npos &&
         text != "null" && text != "Null" && text != "NULL";
}

std::string word(const std::string& text) { return is_safe_unquoted(text) ? text : yaml_string(text); }

std::string flow(const Node& node, const Edits& edits) {
  if (const auto edit = edits.texts.find(&node); edit != edits.texts.end()) return yaml_string(edit->second);
  if (node.is_null()) return "null";
  if (node.is_scalar()) return node.quoted ? yaml_string(node.text) : word(node.text);
  std::vector<std::string> parts;
  for (const Node& child : node.children) {
    if (edits.dropped.contains(&child)) continue;
    parts.push_back((node.is_mapping() ? word(child.key) + ": " : "") + flow(child, edits));
  }
  if (edits.added.contains(&node)) parts.push_back(edits.added.at(&node));
  const std::string inside = fmt::format("{}", fmt::join(parts, ", "));
  return node.is_mapping() ? "{" + inside + "}" : "[" + inside + "]";
}

}  // namespace

std::string yaml_string(std::string_view text) {
  std::string written = "\"";
  for (const char letter : text) {
    if (is_control(letter)) {
      written += fmt::format("\\x{:02x}", static_cast<unsigned char>(letter));
      continue;
    }
    if (letter == '"' || letter == '\\') written += '\\';
    written += letter;
  }
  return written + '"';
}

std::string write_yaml(const Node& mapping, const Edits& edits) {
  std::string text;
  for (const Node& section : mapping.children) {
    if (edits.dropped.contains(&section)) continue;
    if (!section.is_mapping() || section.children.empty()) {
      text += fmt::format("{}: {}\n", word(section.key), flow(section, edits));
      continue;
    }
    text += word(section.key) + ":\n";
    for (const Node& entry : section.children) {
      if (!edits.dropped.contains(&entry))
        text += fmt::format("  {}: {}\n", word(entry.key), flow(entry, edits));
    }
    if (edits.added.contains(&section)) text += fmt::format("  {}\n", edits.added.at(&section));
  }
  return text;
}

}  // namespace lockstep
