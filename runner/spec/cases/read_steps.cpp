#include <charconv>

#include "cases/sections.h"

namespace lockstep {
namespace {

std::optional<int> step_number(std::string_view text) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() && value >= 0 ? std::optional(value)
                                                                                : std::nullopt;
}

// "7" or "10-14".
std::optional<Range> step_range(std::string_view text) {
  const size_t dash = text.find('-');
  const std::optional<int> first = step_number(text.substr(0, dash));
  const std::optional<int> last = dash == std::string_view::npos ? first : step_number(text.substr(dash + 1));
  return first && last && *first <= *last ? std::optional(Range{*first, int64_t{*last} + 1}) : std::nullopt;
}

std::string read_module(Reader& reader, const Node* node) {
  if (node != nullptr && (!node->is_scalar() || step_number(node->text) || node->text == "true")) {
    reader.reject(*node, "a glob of the module that the loop calls, such as 'transformer'");
    return "";
  }
  return reader.text(node).value_or("");
}

}  // namespace

std::optional<StepsSpec> read_steps(Reader& reader, const Node* node) {
  if (node == nullptr) return std::nullopt;
  StepsSpec steps{.where = node->key_at.location()};
  if (!node->is_mapping()) {
    steps.module = read_module(reader, node);
    return steps;
  }
  const Fields fields(reader, node, "'steps'", {"module", "keep"});
  steps.module = reader.text(fields.require("module")).value_or("");
  for (const Node& item : reader.one_or_more(fields.get("keep"))) {
    if (const std::optional<Range> range = step_range(item.text)) {
      steps.keep.push_back(*range);
    } else {
      reader.reject(item, "steps that count from 0, or ranges such as 10-14");
    }
  }
  return steps;
}

}  // namespace lockstep
