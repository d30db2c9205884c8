#pragma once

// An editable copy of a run's resolved case, reduced to one combination. The explain steps edit it and rerun
// it.

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "cases/case.h"
#include "cases/yaml.h"

namespace lockstep::explain {

// Copies are independent of each other.
class DerivedCase {
 public:
  using Path = std::vector<std::string>;

  // Reduces `original` to one cell, and inlines the cell's preset.
  DerivedCase(const Case& original, Cell cell);

  const Cell& cell() const { return cell_; }
  void set_cell(Cell cell);

  // Returns null if there is no such key.
  const Node* find(const Path& path) const;
  // Creates missing parent mappings.
  void set(const Path& path, const Json& value);
  void set(const Path& path, Node value);
  void erase(const Path& path);

  // Returns a complete case file, without the patches that the cell does not use.
  std::string text(const std::string& name) const;

 private:
  Node parse(const std::string& yaml);
  void inline_preset(const std::string& name);
  Node without_unused_patches() const;

  // Keeps alive the YAML text that the nodes' locations point into.
  std::shared_ptr<std::deque<Source>> sources_ = std::make_shared<std::deque<Source>>();
  Node root_;
  std::string reference_patch_;
  Cell cell_;
  // The axes of a Python model's device mesh. Its code expects all of them, even where the degree is 1.
  std::vector<std::string> mesh_axes_;
};

}  // namespace lockstep::explain
