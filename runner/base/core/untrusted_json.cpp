#include "core/untrusted_json.h"

#include <fmt/format.h>

#include <algorithm>
#include <istream>

namespace lockstep {
namespace {

// Validates JSON without building it, and lists the members of a top-level object.
//
// nlohmann's SAX events carry no positions. This class is therefore also the parser's input buffer, and takes
// them from its own read pointer.
class JsonScanner : public Json::json_sax_t, private std::streambuf {
 public:
  // `max_depth` limits the nesting below the top-level value.
  JsonScanner(std::string_view text, int max_depth) : text_(text), max_depth_(max_depth) {
    char* begin = const_cast<char*>(text.data());
    setg(begin, begin, begin + text.size());
  }

  // Throws JsonError at the first error.
  std::vector<JsonMember> scan() {
    std::istream input(this);
    Json::sax_parse(input, static_cast<Json::json_sax_t*>(this));
    return std::move(members_);
  }

  bool null() override { return end_value(position()); }
  bool boolean(bool /*value*/) override { return end_value(position()); }
  bool string(string_t& /*value*/) override { return end_value(position()); }
  bool binary(binary_t& /*value*/) override { return true; }
  // The parser reads one character past a number.
  bool number_integer(number_integer_t /*value*/) override { return end_value(position() - 1); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return end_value(position() - 1); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override {
    return end_value(position() - 1);
  }
  bool start_object(size_t /*size*/) override { return enter(); }
  bool start_array(size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    if (depth_ != 1) return true;
    members_.push_back({name, {}, text_.find('"', value_end_)});
    key_end_ = position();
    return true;
  }

  bool parse_error(size_t read, const std::string& /*token*/, const Json::exception& error) override {
    // The library's message is "[id] position and context - cause; last read: raw bytes".
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    const size_t dash = cause.find(" - ");
    cause = dash == std::string_view::npos ? "a number is too large" : cause.substr(dash + 3);
    throw JsonError(fmt::format("not valid JSON: {}", cause), std::max<size_t>(read, 1) - 1);
  }

 private:
  size_t position() const { return gptr() - eback(); }

  bool enter() {
    if (depth_++ > max_depth_)
      throw JsonError(fmt::format("nested more than {} deep", max_depth_), position() - 1);
    return true;
  }
  bool leave() {
    --depth_;
    return end_value(position());
  }
  bool end_value(size_t end) {
    if (depth_ != 1 || members_.empty()) return true;
    const size_t start = text_.find(':', key_end_) + 1;
    members_.back().value = text_.substr(start, end - start);
    value_end_ = end;
    return true;
  }

  std::string_view text_;
  int max_depth_;
  int depth_ = 0;
  size_t key_end_ = 0;
  size_t value_end_ = 0;
  std::vector<JsonMember> members_;
};

}  // namespace

Json parse_shallow(std::string_view text) try {
  constexpr int kMaxLevels = 128;
  // Most messages have too few brackets to exceed the limit, and need only one pass.
  if (std::ranges::count(text, '[') + std::ranges::count(text, '{') > kMaxLevels)
    JsonScanner(text, kMaxLevels - 1).scan();
  return Json::parse(text, nullptr, /*allow_exceptions=*/false);
} catch (const JsonError&) {
  return Json::value_t::discarded;
}

std::vector<JsonMember> json_members(std::string_view text) {
  constexpr int kMaxValueDepth = 64;
  std::vector<JsonMember> members = JsonScanner(text, kMaxValueDepth).scan();
  const size_t start = text.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  if (text[start] != '{') throw JsonError("not a JSON object", start);
  return members;
}

}  // namespace lockstep
