#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "cases/case.h"
#include "cases/yaml.h"

namespace lockstep::explain {

// A case that is being derived from a resolved one. Copies are independent.
class DerivedCase {
 public:
  using Path = std::vector<std::string>;

  // `original` cut down to one cell, with its preset written into the sections and only the patches in use.
  DerivedCase(const Case& original, Cell cell);

  const Cell& cell() const { return cell_; }
  void set_cell(Cell cell);

  // Null if there is no such key.
  const Node* find(const Path& path) const;
  // Makes the mappings on the way.
  void set(const Path& path, const Json& value);
  void set(const Path& path, Node value);
  void erase(const Path& path);

  std::string text(const std::string& name) const;

 private:
  Node parse(const std::string& yaml);
  void write_in_preset(const std::string& name);
  void drop_unused_patches();

  // What the nodes' marks point at.
  std::shared_ptr<std::deque<Source>> sources_ = std::make_shared<std::deque<Source>>();
  Node root_;
  std::string reference_patch_;
  Cell cell_;
  // The axes of a Python model's mesh, which its functions count on in every cell.
  std::vector<std::string> mesh_axes_;
};

}  // namespace lockstep::explain
