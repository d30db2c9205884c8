#include "cases/source.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>
#include <utility>

#include "cases/limits.h"

namespace lockstep {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr size_t kLongestShownLine = 1000;
constexpr size_t kLongestQuote = 80;

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80; }

// An unpaired surrogate or an odd last byte becomes invalid UTF-8, which Source then reports at its position.
std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) -> uint32_t {
    const uint32_t first = static_cast<unsigned char>(bytes[at]);
    const uint32_t second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? (first << 8U) | second : (second << 8U) | first;
  };
  std::string text;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    uint32_t code = unit(at);
    if ((code & 0xFC00U) == 0xD800 && at + 3 < bytes.size() && (unit(at + 2) & 0xFC00U) == 0xDC00) {
      at += 2;
      code = 0x10000 + ((code & 0x3FFU) << 10U) + (unit(at) & 0x3FFU);
    }
    std::array<utf8proc_uint8_t, 4> encoded{};
    const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), encoded.data());
    text.append(encoded.begin(), encoded.begin() + size);
  }
  if (bytes.size() % 2 != 0) text += '\xFF';
  return text;
}

// Without a byte-order mark, YAML detects UTF-16 by the zero byte in the first character, which is ASCII.
std::string decode(std::string_view bytes) {
  if (bytes.size() < 2) return std::string(bytes);
  if (bytes.starts_with("\xFE\xFF") || bytes[0] == 0) return from_utf16(bytes, true);
  if (bytes.starts_with("\xFF\xFE") || bytes[1] == 0) return from_utf16(bytes, false);
  return std::string(bytes);
}

}  // namespace

Source::Source(std::string name, std::string_view bytes) : name_(std::move(name)) {
  std::string decoded = decode(bytes);
  while (decoded.starts_with(kByteOrderMark)) decoded.erase(0, kByteOrderMark.size());
  for (size_t i = 0; i < decoded.size(); ++i) {
    if (decoded[i] == '\r' && decoded[i + 1] == '\n') continue;
    text_ += decoded[i] == '\r' ? '\n' : decoded[i];
    if (text_.back() == '\n') line_starts_.push_back(text_.size());
  }

  const auto control = std::ranges::find_if(
      text_, [](char letter) { return is_control(letter) && letter != '\n' && letter != '\t'; });
  const size_t bad = std::min(find_invalid_utf8(text_), static_cast<size_t>(control - text_.begin()));
  if (bad < text_.size()) {
    Location where = locate(bad);
    where.line_text.clear();
    throw InputError(where, fmt::format("byte 0x{:02x} is not text here; save the file as UTF-8",
                                        static_cast<unsigned char>(text_[bad])));
  }
}

Location Source::locate(size_t offset) const {
  offset = std::min(offset, text_.size());
  const auto next_line = std::ranges::upper_bound(line_starts_, offset);
  const size_t start = *(next_line - 1);
  const size_t end = next_line == line_starts_.end() ? text_.size() : *next_line - 1;
  Location where{name_, static_cast<int>(next_line - line_starts_.begin()),
                 static_cast<int>(offset - start) + 1};
  if (offset - start >= kLongestShownLine) return where;

  const std::string_view line = std::string_view(text_).substr(start, end - start);
  where.column -= static_cast<int>(std::ranges::count_if(line.substr(0, offset - start), is_continuation));
  where.line_text = clip_utf8(line, kLongestShownLine);
  // A tab would misalign the caret.
  std::ranges::replace(where.line_text, '\t', ' ');
  return where;
}

std::string read_case_bytes(const std::filesystem::path& file) {
  std::ifstream stream(file == kStandardInput ? "/dev/stdin" : file, std::ios::binary);
  std::string bytes(limits::kFileBytes + 1, '\0');
  if (stream) stream.read(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  if (!stream.is_open() || stream.bad()) {
    throw InputError({file.string()}, "cannot read the case: " + std::generic_category().message(errno));
  }
  bytes.resize(stream.gcount());
  if (bytes.size() > limits::kFileBytes) {
    throw InputError({file.string()}, fmt::format("the file is over the limit of {} MiB for a case",
                                                  limits::kFileBytes >> 20U));
  }
  return bytes;
}

size_t find_invalid_utf8(std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  for (utf8proc_ssize_t at = 0, size = 0; at < std::ssize(text); at += size) {
    utf8proc_int32_t code = 0;
    size = utf8proc_iterate(bytes + at, std::ssize(text) - at, &code);
    if (size < 0) return static_cast<size_t>(at);
  }
  return std::string_view::npos;
}

std::string_view clip_utf8(std::string_view text, size_t bytes) {
  while (bytes > 0 && bytes < text.size() && is_continuation(text[bytes])) --bytes;
  return text.substr(0, bytes);
}

std::string in_quotes(std::string_view text) {
  std::string shown(clip_utf8(text, kLongestQuote));
  std::ranges::replace_if(shown, is_control, ' ');
  return "'" + shown + (shown.size() < text.size() ? "...'" : "'");
}

}  // namespace lockstep
