#include "cases/command.h"

#include <algorithm>
#include <cctype>
#include <functional>

namespace lockstep {
namespace {

// The length of the "{name}" that `text` starts with, or 0.
size_t placeholder_length(std::string_view text) {
  const auto is_in_name = [](unsigned char c) { return c < 128 && (std::isalnum(c) != 0 || c == '_'); };
  if (text.size() < 3 || text[0] != '{' || std::isalpha(static_cast<unsigned char>(text[1])) == 0) return 0;
  const size_t end = std::find_if_not(text.begin() + 1, text.end(), is_in_name) - text.begin();
  return text.substr(end).starts_with('}') ? end + 1 : 0;
}

std::string filled_in(std::string_view word, const std::function<std::string(const std::string&)>& value_of) {
  std::string text;
  while (!word.empty()) {
    size_t taken = 1;
    const size_t escaped = word[0] == '{' ? placeholder_length(word.substr(1)) : 0;
    if (escaped > 0 && word.substr(escaped + 1).starts_with('}')) {
      text += word.substr(1, escaped);
      taken = escaped + 2;
    } else if (const size_t length = placeholder_length(word); length > 0) {
      text += value_of(std::string(word.substr(1, length - 2)));
      taken = length;
    } else {
      text += word[0];
    }
    word.remove_prefix(taken);
  }
  return text;
}

}  // namespace

std::vector<std::string> placeholders_in(const std::string& word) {
  std::vector<std::string> names;
  filled_in(word, [&](const std::string& name) { return names.emplace_back(name); });
  return names;
}

std::string escape_placeholders(const std::string& text) {
  std::string escaped;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t length = placeholder_length(rest);
    escaped += length == 0 ? std::string(1, rest[0]) : "{" + std::string(rest.substr(0, length)) + "}";
    rest.remove_prefix(std::max<size_t>(length, 1));
  }
  return escaped;
}

bool has_placeholder(const std::vector<std::string>& words, const std::string& name) {
  return std::ranges::any_of(
      words, [&](const std::string& word) { return std::ranges::count(placeholders_in(word), name) > 0; });
}

std::vector<std::string> command_for(const Case& test_case, const Cell& cell, DType dtype) {
  std::vector<std::string> words = test_case.model.python.value().command;
  std::ranges::copy(test_case.patches.at(cell.patch).args, std::back_inserter(words));
  for (std::string& word : words) {
    word = filled_in(word, [&](const std::string& name) {
      if (name == "dtype") return std::string(name_of(dtype));
      if (name == "seed") return std::to_string(cell.seed);
      return std::to_string(name == "ranks" ? cell.layout.ranks() : cell.layout.degree(name));
    });
  }
  return words;
}

}  // namespace lockstep
