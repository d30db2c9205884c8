#pragma once

// Reads typed values from a case's YAML tree, and records an error for each invalid one.

#include <filesystem>
#include <limits>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "cases/yaml.h"
#include "core/dtype.h"
#include "core/json.h"

namespace lockstep {

using Names = std::vector<std::string>;

inline Names joined(Names first, const Names& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// The names that a value may refer to.
struct Scope {
  Names names;
  // False if an earlier error may have hidden a definition. Unknown names are then not reported.
  bool complete = true;
};

// Converts YAML nodes to typed values. For an invalid value it records an error and returns nullopt, so that
// the caller can continue. A null pointer stands for an absent key, and returns nullopt without an error.
class Reader {
 public:
  // Paths are relative to `folder`.
  Reader(Diagnostics& errors, std::filesystem::path folder) : errors_(errors), folder_(std::move(folder)) {}

  void fail(const Mark& at, std::string message) { errors_.add(at.location(), std::move(message)); }
  void fail(const Location& where, std::string message) { errors_.add(where, std::move(message)); }
  // Records an exception from cases/paths.h.
  void fail(const Mark& at, const std::invalid_argument& cause);
  // Records "'KEY' takes EXPECTED, not 'VALUE'".
  void reject(const Node& node, const std::string& expected);
  // Counts a failure that follows from an error that is already reported.
  void fail_silently() { ++silent_; }
  // Increases with every failure. Compare it before and after reading a section to see if the section is
  // valid.
  size_t failures() const { return errors_.count() + silent_; }

  std::optional<int64_t> integer(const Node* node, int64_t min = std::numeric_limits<int64_t>::min(),
                                 int64_t max = std::numeric_limits<int64_t>::max());
  // A finite number for which `fits` holds.
  std::optional<double> number(const Node* node, const std::string& expected = "a number",
                               bool (*fits)(double) = nullptr);
  std::optional<bool> boolean(const Node* node);
  // A non-empty string.
  std::optional<std::string> text(const Node* node);
  // A string or a list of them.
  Names texts(const Node* node);
  // One of the `known` names. `what` is the noun for the error message, such as "patch".
  std::optional<std::string> choice(const Node* node, const std::string& what, const Scope& known);
  std::optional<DType> dtype(const Node* node, const std::vector<DType>& allowed);
  // An absolute path, with variables expanded.
  std::optional<std::filesystem::path> path(const Node* node);
  // Any value. With `loose`, quoted numbers are numbers, and yes and no are booleans.
  Json json(const Node& node, bool loose = false);

  // The entries of a mapping whose keys the user chooses.
  std::span<const Node> entries(const Node* node);
  // Like items_of(), but an empty list is an error.
  std::span<const Node> one_or_more(const Node* node);
  // Checks that `name` is safe in an id and as a file name, and has none of the characters in `also_banned`.
  bool check_name(const Location& where, const std::string& what, const std::string& name,
                  std::string_view also_banned);

  const std::filesystem::path& folder() const { return folder_; }
  // The edits that make Case::resolved independent of the case's folder, the environment and --set.
  Edits& edits() { return edits_; }
  // How many of the recorded errors are unset environment variables.
  size_t unset_variables() const { return unset_; }

 private:
  bool is_unambiguous(const Node& node);

  Diagnostics& errors_;
  std::filesystem::path folder_;
  size_t silent_ = 0;
  size_t unset_ = 0;
  Edits edits_;
};

// Returns the items of a list. Any other value counts as a list of one item.
std::span<const Node> items_of(const Node* node);

// A mapping with a fixed set of keys. The constructor reports unknown keys.
class Fields {
 public:
  // `section` names the mapping in messages.
  Fields(Reader& reader, const Node* node, std::string section, const Names& known);

  // Null if the key is absent or its value is empty.
  const Node* get(const std::string& key) const;
  // Null only if the key is absent.
  const Node* written(const std::string& key) const { return node_ == nullptr ? nullptr : node_->find(key); }
  // Like get(), but records an error instead of silently returning null.
  const Node* require(const std::string& key) const;
  // True if the key is absent but the user may have tried to give it: an unknown key may be a misspelling of
  // it, or the mapping is unreadable. That error is already reported, so the absence must not cause another.
  bool may_be_misspelled(const std::string& key) const;

 private:
  Reader& reader_;
  const Node* node_;
  std::string section_;
  // The known keys that some unknown key resembles.
  Names misspelled_;
  bool any_key_may_be_misspelled_ = false;
};

}  // namespace lockstep
