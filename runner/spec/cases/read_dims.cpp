#include <fmt/format.h>

#include <algorithm>

#include "cases/limits.h"
#include "cases/scalar.h"
#include "cases/sections.h"

namespace lockstep {
namespace {

constexpr std::string_view kBatchName = "batch";

std::optional<Dim> read_dim(Reader& reader, const Node& entry) {
  const size_t before = reader.failures();
  if (entry.key == kBatchName || parse_number(entry.key)) {
    reader.fail(entry.key_at,
                in_quotes(entry.key) + " can't be the name of a dim: it has a meaning in a shape");
  } else {
    reader.check_name(entry.key_at.location(), "a dim", entry.key, "+");
  }
  Dim dim{entry.key};
  if (entry.is_mapping()) {
    const Fields fields(reader, &entry, "dim " + in_quotes(entry.key), {"size", "lengths"});
    dim.size = reader.integer(fields.require("size"), 1, limits::kExtent).value_or(limits::kExtent);
    for (const Node& item : reader.one_or_more(fields.get("lengths"))) {
      const int64_t length = dim.lengths.emplace_back(reader.integer(&item, 0, limits::kExtent).value_or(0));
      if (length > dim.size)
        reader.fail(item.at, fmt::format("length {} is above the size, {}", length, dim.size));
    }
  } else {
    dim.size = reader.integer(&entry, 1, limits::kExtent).value_or(1);
  }
  if (reader.failures() > before) return std::nullopt;
  return dim;
}

std::optional<Dim> read_term(Reader& reader, const Node& term, const Dims& dims) {
  if (!term.is_scalar() || term.text.empty()) {
    reader.reject(term, "a number, a dim or a sum of them");
    return std::nullopt;
  }
  if (parse_number(term.text)) {
    const auto size = reader.integer(&term, 1, limits::kExtent);
    return size ? std::optional(Dim{"", *size}) : std::nullopt;
  }
  if (term.text == kBatchName) {
    reader.fail(term.at, "'batch' can only be a whole axis of a shape");
    return std::nullopt;
  }
  const auto found = std::ranges::find(dims.valid, term.text, &Dim::name);
  if (found != dims.valid.end()) return *found;
  // A dim that is defined but invalid already has an error.
  if (reader.choice(&term, "dim", dims.scope)) reader.fail_silently();
  return std::nullopt;
}

// Splits "text + image" into terms. Unless the text is quoted, each term gets its own source position.
std::vector<Node> split_sum(const Node& node) {
  if (!node.is_scalar() || parse_number(node.text)) return {node};
  std::vector<Node> terms;
  for (size_t start = 0; start <= node.text.size() && terms.size() <= limits::kAxes;) {
    const size_t end = std::min(node.text.find('+', start), node.text.size());
    start = std::min(node.text.find_first_not_of(' ', start), end);
    Node& term = terms.emplace_back(node);
    term.text = node.text.substr(start, end - start);
    term.text.erase(term.text.find_last_not_of(' ') + 1);
    if (!node.quoted) term.at.offset += start;
    start = end + 1;
  }
  return terms;
}

}  // namespace

Dims read_dims(Reader& reader, const std::vector<const Node*>& entries, bool complete) {
  Dims dims{{}, {{std::string(kBatchName)}, complete}};
  for (const Node* entry : entries) {
    dims.scope.names.push_back(entry->key);
    if (auto dim = read_dim(reader, *entry)) dims.valid.push_back(std::move(*dim));
  }
  return dims;
}

std::optional<std::vector<Dim>> read_terms(Reader& reader, const Node& node, const Dims& dims) {
  const std::vector<Node> parts = split_sum(node);
  if (parts.size() > limits::kAxes) {
    reader.fail(node.at, fmt::format("this sum is over the limit of {} terms", limits::kAxes));
    return std::nullopt;
  }
  std::vector<Dim> terms;
  for (const Node& part : parts) {
    if (auto term = read_term(reader, part, dims)) terms.push_back(std::move(*term));
  }
  if (terms.size() < parts.size()) return std::nullopt;
  return terms;
}

std::optional<std::vector<Extent>> read_shape(Reader& reader, const Node& node, const Dims& dims) {
  if (!node.is_list() || node.children.size() > limits::kAxes) {
    reader.reject(node, fmt::format("a list of at most {} extents", limits::kAxes));
    return std::nullopt;
  }
  std::vector<Extent> shape;
  for (const Node& item : node.children) {
    if (!item.is_scalar() || item.text != kBatchName) {
      if (auto terms = read_terms(reader, item, dims)) shape.push_back({false, std::move(*terms)});
    } else if (std::ranges::any_of(shape, &Extent::is_batch)) {
      reader.fail(item.at, "a shape can have 'batch' only once");
    } else {
      shape.push_back({true, {}});
    }
  }
  if (shape.size() < node.children.size()) return std::nullopt;
  return shape;
}

}  // namespace lockstep
