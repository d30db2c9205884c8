#include "cases/cell.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <cctype>

namespace lockstep {
namespace {

// Returns the text if it is short and safe in an id, and otherwise its hash.
std::string as_word(const std::string& text) {
  constexpr size_t kLongest = 32;
  const auto is_safe = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.';
  };
  if (text.size() <= kLongest && std::ranges::all_of(text, is_safe)) return text;
  return fmt::format("{:08x}", XXH32(text.data(), text.size(), 0));
}

}  // namespace

std::string combination_id(const std::string& case_name, const Cell& cell) {
  std::string id =
      fmt::format("{}/seed={},dtype={},batch={}", case_name, cell.seed, name_of(cell.dtype), cell.batch);
  if (cell.preset != kDefaultPreset) id += ",preset=" + cell.preset;
  if (cell.trim) id += ",padding=trim";
  if (cell.patch != kNoPatch) id += ",patch=" + cell.patch;
  if (const std::string layout = layout_label(cell.layout); !layout.empty()) id += "," + layout;
  return id;
}

Json layout_json(const Layout& layout) {
  Json json = Json::object();
  for (const auto& [name, degree] : layout.axes()) {
    if (degree > 1) json[name] = degree;
  }
  if (layout.tp_sequence) json["tp_sequence"] = true;
  if (!layout.options.is_null()) json["options"] = layout.options;
  return json;
}

Layout layout_from_json(const Json& json) {
  Layout layout{.tp_sequence = json.value("tp_sequence", false), .options = json.value("options", Json())};
  for (const auto& entry : json.items()) {
    if (entry.key() != "tp_sequence" && entry.key() != "options")
      layout.set_degree(entry.key(), entry.value().get<int>());
  }
  return layout;
}

std::string layout_label(const Layout& layout) {
  std::string label;
  for (const auto& [name, degree] : layout.axes()) {
    if (degree > 1) label += fmt::format(",{}={}", name, degree);
  }
  if (layout.tp_sequence) label += ",tp_sequence=true";
  for (const auto& option : layout.options.items()) {
    const Json& value = option.value();
    label += fmt::format(",options.{}={}", as_word(option.key()),
                         as_word(value.is_string() ? value.get<std::string>() : value.dump()));
  }
  return label.erase(0, 1);
}

}  // namespace lockstep
