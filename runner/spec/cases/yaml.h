#pragma once

// Parses and writes the YAML of a case, keeping the source position of every value.

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "cases/source.h"

namespace lockstep {

// A YAML value with its source position. Aliases and merges are already expanded.
struct Node {
  // `broken` replaces a value whose error is already reported.
  enum class Kind : uint8_t { null, scalar, list, mapping, broken };

  Kind kind = Kind::null;
  bool quoted = false;
  std::string text;
  // The items of a list, or the entries of a mapping.
  std::vector<Node> children;
  Mark at;
  // The key of this value, or of the list that contains it.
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

// Parses `source` from `offset` on. Recoverable errors, such as duplicate keys, go to `errors`. If parsing
// can't continue, it throws InputError with all errors so far.
Node parse_yaml(const Source& source, size_t offset, Diagnostics& errors);

// Replacements and removals that write_yaml() applies to a tree.
struct Edits {
  std::map<const Node*, std::string> texts;
  std::set<const Node*> dropped;
  // By mapping: a further entry, as "key: value".
  std::map<const Node*, std::string> added;
};

// Serializes a mapping as YAML that parses back to the same values.
std::string write_yaml(const Node& mapping, const Edits& edits);
// Returns `text` as a double-quoted YAML scalar.
std::string yaml_string(std::string_view text);

}  // namespace lockstep
