#include "formats/json_members.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/json.h"

namespace lockstep {
namespace {

constexpr int kDeepest = 64;

// Throws at the first syntax error, and builds nothing.
struct SyntaxCheck : Json::json_sax_t {
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(size_t /*size*/) override { return true; }
  bool key(string_t& /*value*/) override { return true; }
  bool end_object() override { return true; }
  bool start_array(size_t /*size*/) override { return true; }
  bool end_array() override { return true; }

  bool parse_error(size_t read, const std::string& /*token*/, const Json::exception& error) override {
    // The library's message is "[id] position and context - cause; last read: raw bytes".
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    const size_t dash = cause.find(" - ");
    cause = dash == std::string_view::npos ? "a number is too large" : cause.substr(dash + 3);
    throw JsonError(fmt::format("not valid JSON: {}", cause), std::max<size_t>(read, 1) - 1);
  }
};

size_t closing_quote(std::string_view text, size_t opening) {
  size_t at = opening + 1;
  while (text[at] != '"') at += text[at] == '\\' ? 2 : 1;
  return at;
}

// The comma or brace that follows the value that starts at `at`.
size_t end_of_value(std::string_view text, size_t at) {
  for (int depth = 0; depth > 0 || (text[at] != ',' && text[at] != '}'); ++at) {
    if (text[at] == '"') {
      at = closing_quote(text, at);
    } else if (text[at] == '[' || text[at] == '{') {
      if (++depth > kDeepest) throw JsonError(fmt::format("nested more than {} deep", kDeepest), at);
    } else if (text[at] == ']' || text[at] == '}') {
      --depth;
    }
  }
  return at;
}

}  // namespace

std::vector<JsonMember> json_members(std::string_view text) {
  SyntaxCheck check;
  Json::sax_parse(text, static_cast<Json::json_sax_t*>(&check));
  size_t at = text.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  if (text[at] != '{') throw JsonError("not a JSON object", at);

  std::vector<JsonMember> members;
  while (text[at = text.find_first_of("\"}", at)] == '"') {
    const size_t key_end = closing_quote(text, at) + 1;
    const size_t value_start = text.find(':', key_end) + 1;
    const size_t value_end = end_of_value(text, value_start);
    members.push_back({Json::parse(text.substr(at, key_end - at)).get<std::string>(),
                       text.substr(value_start, value_end - value_start), at});
    at = value_end;
  }
  return members;
}

}  // namespace lockstep
