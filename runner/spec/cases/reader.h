#pragma once

#include <filesystem>
#include <limits>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "cases/case_errors.h"
#include "cases/draft.h"
#include "cases/yaml.h"
#include "core/dtype.h"
#include "core/json.h"

namespace lockstep {

using Names = std::vector<std::string>;

// The names that a value may refer to.
struct Scope {
  Names names;
  // False after a mistake that may have hidden a definition: an unknown name then goes unreported.
  bool complete = true;
};

// Turns nodes into typed values. A bad one is recorded and gives nothing, so reading goes on.
// A null pointer, which is a key that was left out, gives nothing and is no mistake.
class Reader {
 public:
  // Paths are relative to `folder`.
  Reader(CaseErrors& mistakes, std::filesystem::path folder)
      : mistakes_(mistakes), folder_(std::move(folder)) {}

  void fail(const Mark& at, std::string message) { mistakes_.add(at, std::move(message)); }
  void fail(const Location& where, std::string message) { mistakes_.add(where, std::move(message)); }
  // For what cases/paths.h throws.
  void fail(const Mark& at, const std::invalid_argument& cause);
  // "'batch' takes `wanted`, not 'two'"
  void refuse(const Node& node, const std::string& wanted);
  // For a fault that follows from a mistake already reported.
  void fail_silently() { ++silent_; }
  // It grows whenever something could not be read.
  size_t failures() const { return mistakes_.count() + silent_; }

  std::optional<int64_t> integer(const Node* node, int64_t least = std::numeric_limits<int64_t>::min(),
                                 int64_t most = std::numeric_limits<int64_t>::max());
  // A finite number for which `fits` holds.
  std::optional<double> number(const Node* node, const std::string& wanted = "a number",
                               bool (*fits)(double) = nullptr);
  std::optional<bool> boolean(const Node* node);
  // Not empty.
  std::optional<std::string> text(const Node* node);
  // A string or a list of them.
  Names texts(const Node* node);
  // One of `known`. `what` is the kind of thing that it names.
  std::optional<std::string> choice(const Node* node, const std::string& what, const Scope& known);
  std::optional<DType> dtype(const Node* node, const std::vector<DType>& allowed);
  // Absolute, with variables expanded.
  std::optional<std::filesystem::path> path(const Node* node);
  // Anything. With `loose`, quoted numbers are numbers, and yes and no are booleans.
  Json json(const Node& node, bool loose = false);

  // The entries of a mapping whose keys the user chooses.
  std::span<const Node> entries(const Node* node);
  // As items_of, and an empty list is a mistake.
  std::span<const Node> one_or_more(const Node* node);
  // Whether `name` is safe in an id and as a file name, and has none of the characters in `also_banned`.
  bool check_name(const Location& where, const std::string& what, const std::string& name,
                  std::string_view also_banned);

  const std::filesystem::path& folder() const { return folder_; }
  // What makes the case independent of its folder, the environment and --set.
  Edits& edits() { return edits_; }
  Doubts& doubts() { return doubts_; }
  // Whether there are mistakes, and all of them are variables that the environment lacks.
  bool lacks_only_variables() const { return unset_ > 0 && unset_ == mistakes_.count(); }

 private:
  bool is_unambiguous(const Node& node);

  CaseErrors& mistakes_;
  std::filesystem::path folder_;
  size_t silent_ = 0;
  size_t unset_ = 0;
  Edits edits_;
  Doubts doubts_;
};

// The items of a list; any other value is a list of one.
std::span<const Node> items_of(const Node* node);

// A mapping with fixed keys. Making one reports the keys that don't belong.
class Fields {
 public:
  // `section` is its name in messages. `unsupported` are keys of the format that are not built.
  Fields(Reader& reader, const Node* node, std::string section, const Names& known,
         const Names& unsupported = {});

  // Null if the key is left out or empty.
  const Node* get(const std::string& key) const;
  // Null only if the key is left out.
  const Node* written(const std::string& key) const { return node_ == nullptr ? nullptr : node_->find(key); }
  // As get(), and its absence is a mistake.
  const Node* require(const std::string& key) const;
  // Whether the key may be absent only because of a mistake that has been reported.
  bool in_doubt(const std::string& key) const;

 private:
  Reader& reader_;
  const Node* node_;
  std::string section_;
  // The endings of the messages about unknown keys.
  Names suggestions_;
  bool all_in_doubt_ = false;
};

}  // namespace lockstep
