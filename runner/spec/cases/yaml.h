#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "cases/case_errors.h"
#include "cases/source.h"

namespace lockstep {

// A YAML value that knows where it was written. Aliases and merges are written out.
struct Node {
  // `broken` stands for a value whose mistake has been reported.
  enum class Kind : uint8_t { null, scalar, list, mapping, broken };

  Kind kind = Kind::null;
  bool quoted = false;
  std::string text;
  // Of a list or a mapping.
  std::vector<Node> children;
  Mark at;
  // The key that the value, or the list that holds it, stands under.
  std::string key;
  Mark key_at;

  bool is_null() const { return kind == Kind::null; }
  bool is_scalar() const { return kind == Kind::scalar; }
  bool is_list() const { return kind == Kind::list; }
  bool is_mapping() const { return kind == Kind::mapping; }
  // Null unless this is a mapping with that key.
  const Node* find(std::string_view name) const;
  void put_under(const std::string& name, const Mark& name_at);
};

// Parses `source` from `offset` on. A mistake that leaves the rest readable goes to `mistakes`; any other
// is thrown as InputError, along with those.
Node parse_yaml(const Source& source, size_t offset, CaseErrors& mistakes);

// Changes to make to a tree as it is written.
struct Edits {
  std::map<const Node*, std::string> texts;
  std::set<const Node*> dropped;
};

// The entries of a mapping as YAML that parses back to the same values.
std::string write_yaml(const Node& mapping, const Edits& edits);
// A string as a double-quoted YAML scalar.
std::string yaml_string(std::string_view text);

}  // namespace lockstep
