#include "core/format.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

#include "core/printable.h"

namespace lockstep {
namespace {

constexpr int kMinute = 60;
constexpr int kHour = 60 * kMinute;
constexpr std::array kTimeUnits{1, kMinute, kHour, 24 * kHour};

// Consumes a number without sign or exponent from the front of `text`.
std::optional<double> take_number(std::string_view& text) {
  if (text.empty() || std::isdigit(static_cast<unsigned char>(text.front())) == 0) return std::nullopt;
  double value = 0;
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), value, std::chars_format::fixed);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(static_cast<size_t>(end - text.data()));
  return value;
}

// `separators` lists the characters between the numbers: "::" for HH:MM:SS.
std::optional<double> parse_clock(std::string_view text, std::string_view separators) {
  double seconds = 0;
  for (size_t field = 0;; ++field) {
    const auto number = take_number(text);
    if (!number) return std::nullopt;
    seconds += *number * kTimeUnits.at(separators.size() - field);
    if (field == separators.size()) return text.empty() ? std::optional(seconds) : std::nullopt;
    if (!text.starts_with(separators[field])) return std::nullopt;
    text.remove_prefix(1);
  }
}

std::optional<double> parse_units(std::string_view text) {
  constexpr std::string_view kLetters = "smhd";
  double seconds = 0;
  do {
    const auto number = take_number(text);
    const size_t unit = text.empty() ? std::string_view::npos : kLetters.find(text.front());
    if (!number || unit == std::string_view::npos) return std::nullopt;
    seconds += *number * kTimeUnits.at(unit);
    text.remove_prefix(1);
  } while (!text.empty());
  return seconds;
}

// $'…' is the only shell quoting that can write every byte in plain ASCII.
std::string dollar_quoted(const std::string& word) {
  std::string quoted = "$'";
  for (const char letter : word) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool is_literal = byte >= 0x20 && byte < 0x7F && letter != '\'' && letter != '\\';
    quoted += is_literal ? std::string(1, letter) : fmt::format("\\{:03o}", byte);
  }
  return quoted + "'";
}

std::string shell_word(const std::string& word) {
  const auto is_plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view("_-+=,./:@%").find(letter) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  if (printable_line(word) != word) return dollar_quoted(word);
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
  return quoted + "'";
}

}  // namespace

std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string range_list(const std::vector<Range>& ranges, size_t max_listed) {
  std::string text;
  for (size_t i = 0; i < std::min(ranges.size(), max_listed); ++i) {
    text += fmt::format("{}{}", i == 0 ? "" : ", ", ranges[i].begin);
    if (ranges[i].size() > 1) text += fmt::format("-{}", ranges[i].end - 1);
  }
  return ranges.size() > max_listed ? text + ", ..." : text;
}

std::string named_ranges(std::string_view noun, const std::vector<Range>& ranges) {
  return fmt::format("{}{} {}", noun, total_size(ranges) == 1 ? "" : "s", short_range_list(ranges));
}

std::string rank_list(const std::vector<int>& ranks) {
  std::vector<Range> ranges;
  for (const Range& range : consecutive_ranges({ranks.begin(), ranks.end()})) {
    // A pair is written "0, 1".
    const bool is_pair = range.size() == 2;
    if (is_pair) ranges.push_back({range.begin, range.begin + 1});
    ranges.push_back({range.begin + (is_pair ? 1 : 0), range.end});
  }
  return fmt::format("{} {}", ranks.size() == 1 ? "rank" : "ranks", range_list(ranges));
}

std::string byte_size(double bytes) {
  constexpr std::array kUnits{"B", "kB", "MB", "GB", "TB", "PB"};
  size_t unit = 0;
  for (; bytes >= 999.5 && unit + 1 < kUnits.size(); ++unit) bytes /= 1000;
  return fmt::format("{:.{}f} {}", bytes, unit > 0 && bytes < 9.95 ? 1 : 0, kUnits.at(unit));
}

std::string duration_text(double seconds) {
  if (seconds < 9.95) return fmt::format("{:.1f} s", seconds);
  const int64_t whole = std::llround(seconds);
  if (whole < kMinute) return fmt::format("{} s", whole);
  if (whole < kHour) return fmt::format("{} min {} s", whole / kMinute, whole % kMinute);
  return fmt::format("{} h {} min", whole / kHour, whole % kHour / kMinute);
}

std::optional<double> parse_duration(std::string_view text) {
  for (const std::string_view separators : {"", ":", "::", "-::"}) {
    if (const auto seconds = parse_clock(text, separators)) return seconds;
  }
  return parse_units(text);
}

std::string shell_command(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) line += (line.empty() ? "" : " ") + shell_word(word);
  return line;
}

}  // namespace lockstep
