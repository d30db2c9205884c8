#include "cases/cell.h"

#include <fmt/format.h>

namespace lockstep {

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
  for (const LayoutAxis& axis : kLayoutAxes) {
    if (layout.*axis.degree > 1) json[std::string(axis.name)] = layout.*axis.degree;
  }
  if (layout.tp_sequence) json["tp_sequence"] = true;
  return json;
}

std::string layout_label(const Layout& layout) {
  std::string label;
  for (const LayoutAxis& axis : kLayoutAxes) {
    if (layout.*axis.degree > 1) label += fmt::format(",{}={}", axis.name, layout.*axis.degree);
  }
  if (layout.tp_sequence) label += ",tp_sequence=true";
  return label.erase(0, 1);
}

}  // namespace lockstep
