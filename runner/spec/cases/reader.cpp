#include "cases/reader.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "cases/limits.h"
#include "cases/paths.h"
#include "cases/scalar.h"

namespace lockstep {
namespace {

std::string describe(const Node& node) {
  if (node.is_scalar()) return in_quotes(node.text);
  if (node.is_list())
    return node.children.empty() ? "an empty list" : fmt::format("a list of {}", node.children.size());
  return node.is_mapping() ? "a mapping" : "an empty value";
}

// Also accepts "2.0" and "1e3", up to 2^53, where a double is still exact.
std::optional<int64_t> whole_number(const std::string& text) {
  if (const auto exact = parse_integer(text)) return exact;
  const auto number = parse_number(text);
  if (!number || std::abs(*number) > 0x1p53 || *number != std::floor(*number)) return std::nullopt;
  return static_cast<int64_t>(*number);
}

}  // namespace

void Reader::fail(const Mark& at, const std::invalid_argument& cause) {
  if (dynamic_cast<const UnsetVariable*>(&cause) != nullptr) ++unset_;
  fail(at, cause.what());
}

void Reader::reject(const Node& node, const std::string& expected) {
  if (node.kind == Node::Kind::broken) {
    fail_silently();
  } else {
    fail(node.at, fmt::format("{} takes {}, not {}", in_quotes(node.key), expected, describe(node)));
  }
}

bool Reader::is_unambiguous(const Node& node) {
  if (!node.is_scalar() || !has_leading_zero(node.text)) return true;
  fail(node.at,
       in_quotes(node.text) + " is octal to some YAML readers and decimal to others; drop the leading zero");
  return false;
}

std::optional<int64_t> Reader::integer(const Node* node, int64_t min, int64_t max) {
  if (node == nullptr || !is_unambiguous(*node)) return std::nullopt;
  const auto value = node->is_scalar() ? whole_number(node->text) : std::nullopt;
  if (value && min <= *value && *value <= max) return value;
  const bool bounded = max != std::numeric_limits<int64_t>::max();
  reject(*node, bounded ? fmt::format("an integer from {} to {}", min, max) : "a 64-bit integer");
  return std::nullopt;
}

std::optional<double> Reader::number(const Node* node, const std::string& expected, bool (*fits)(double)) {
  if (node == nullptr || !is_unambiguous(*node)) return std::nullopt;
  const auto value = node->is_scalar() ? parse_number(node->text) : std::nullopt;
  if (value && std::isfinite(*value) && (fits == nullptr || fits(*value))) return value;
  reject(*node, expected);
  return std::nullopt;
}

std::optional<bool> Reader::boolean(const Node* node) {
  if (node == nullptr) return std::nullopt;
  const auto value = node->is_scalar() ? parse_switch(node->text) : std::nullopt;
  if (!value) reject(*node, "true or false");
  return value;
}

std::optional<std::string> Reader::text(const Node* node) {
  if (node == nullptr) return std::nullopt;
  if (node->is_scalar() && !node->text.empty()) return node->text;
  reject(*node, "a string");
  return std::nullopt;
}

Names Reader::texts(const Node* node) {
  Names all;
  for (const Node& item : items_of(node)) {
    if (auto one = text(&item)) all.push_back(std::move(*one));
  }
  return all;
}

std::optional<std::string> Reader::choice(const Node* node, const std::string& what, const Scope& known) {
  auto name = text(node);
  if (!name || std::ranges::find(known.names, *name) != known.names.end()) return name;
  if (known.complete) {
    fail(node->at, fmt::format("unknown {} {}{}", what, in_quotes(*name),
                               suggestion(clip_utf8(*name, limits::kNameBytes), known.names)));
  } else {
    fail_silently();
  }
  return std::nullopt;
}

std::optional<DType> Reader::dtype(const Node* node, const std::vector<DType>& allowed) {
  const auto name = text(node);
  if (!name) return std::nullopt;
  const auto parsed = parse_dtype(*name);
  if (parsed && std::ranges::count(allowed, *parsed) > 0) return parsed;
  Names names;
  for (const DType dtype : allowed) names.emplace_back(name_of(dtype));
  if (parsed) {
    reject(*node, fmt::format("one of {}", fmt::join(names, ", ")));
  } else {
    choice(node, "dtype", {names});
  }
  return std::nullopt;
}

std::optional<std::filesystem::path> Reader::path(const Node* node) {
  const auto written = text(node);
  if (!written) return std::nullopt;
  try {
    std::filesystem::path resolved = resolve_path(*written, folder_);
    edits_.texts[node] = escape_variables(resolved.string());
    return resolved;
  } catch (const std::invalid_argument& error) {
    fail(node->at, error);
    return std::nullopt;
  }
}

Json Reader::json(const Node& node, bool loose) {
  if (node.is_list() || node.is_mapping()) {
    Json all = node.is_list() ? Json::array() : Json::object();
    for (const Node& child : node.is_list() ? items_of(&node) : entries(&node)) {
      (node.is_list() ? all.emplace_back() : all[child.key]) = json(child, loose);
    }
    return all;
  }
  if (node.kind == Node::Kind::broken) fail_silently();
  if (!node.is_scalar()) return nullptr;
  if (node.quoted && !loose) return node.text;
  if (!is_unambiguous(node)) return nullptr;
  if (const auto flag = loose ? parse_switch(node.text) : parse_boolean(node.text)) return *flag;
  if (const auto whole = parse_integer(node.text)) return *whole;
  if (const auto real = parse_number(node.text)) return *real;
  return node.text;
}

std::span<const Node> Reader::entries(const Node* node) {
  if (node == nullptr || node->is_null()) return {};
  if (!node->is_mapping()) {
    reject(*node, "a mapping");
    return {};
  }
  if (node->children.size() > limits::kEntries) {
    fail(node->key_at,
         fmt::format("{} is over the limit of {} entries", in_quotes(node->key), limits::kEntries));
    return {};
  }
  return node->children;
}

std::span<const Node> Reader::one_or_more(const Node* node) {
  if (node != nullptr && node->is_list() && node->children.empty()) reject(*node, "at least one value");
  return items_of(node);
}

bool Reader::check_name(const Location& where, const std::string& what, const std::string& name,
                        std::string_view also_banned) {
  const size_t banned = name.find_first_of("/\\*" + std::string(also_banned));
  std::string problem;
  if (banned != std::string::npos) {
    problem = fmt::format("it has a '{}'", name[banned]);
  } else if (std::ranges::any_of(name, is_control) || find_invalid_utf8(name) != std::string::npos) {
    problem = "it has a character that can't be printed";
  } else if (name.find_first_not_of(". ") == std::string::npos) {
    problem = "it needs more than dots and spaces";
  } else if (name.size() > limits::kNameBytes) {
    problem = fmt::format("it is over the limit of {} bytes", limits::kNameBytes);
  }
  if (!problem.empty())
    fail(where, fmt::format("{} can't be the name of {}: {}", in_quotes(name), what, problem));
  return problem.empty();
}

std::span<const Node> items_of(const Node* node) {
  if (node == nullptr) return {};
  return node->is_list() ? std::span<const Node>(node->children) : std::span<const Node>(node, 1);
}

Fields::Fields(Reader& reader, const Node* node, std::string section, const Names& known)
    : reader_(reader), node_(node), section_(std::move(section)) {
  const size_t before = reader.failures();
  const auto entries = reader.entries(node);
  any_key_may_be_misspelled_ = reader.failures() > before;
  for (const Node& entry : entries) {
    if (std::ranges::count(known, entry.key) > 0) continue;
    reader.fail(entry.key_at, fmt::format("unknown key {} in {}{}", in_quotes(entry.key), section_,
                                          suggestion(entry.key, known)));
    if (const auto meant = likely_meant(entry.key, known)) {
      misspelled_.push_back(*meant);
    } else {
      any_key_may_be_misspelled_ = true;
    }
  }
}

const Node* Fields::get(const std::string& key) const {
  const Node* found = written(key);
  return found != nullptr && found->is_null() ? nullptr : found;
}

const Node* Fields::require(const std::string& key) const {
  const Node* found = get(key);
  if (found != nullptr) return found;
  if (node_ == nullptr || may_be_misspelled(key)) {
    reader_.fail_silently();
  } else if (const Node* empty = written(key)) {
    reader_.fail(empty->key_at, in_quotes(key) + " is empty");
  } else {
    reader_.fail(node_->key_at, fmt::format("missing key {} in {}", in_quotes(key), section_));
  }
  return nullptr;
}

bool Fields::may_be_misspelled(const std::string& key) const {
  return get(key) == nullptr && (any_key_may_be_misspelled_ || std::ranges::count(misspelled_, key) > 0);
}

}  // namespace lockstep
