#pragma once

// Decodes a case's text, and maps byte offsets to lines and columns for error messages.

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"

namespace lockstep {

// The text of a case file or a --set argument, as UTF-8 with "\n" line ends. Marks point to a Source, so it
// can't be copied or moved.
class Source {
 public:
  // `bytes` is UTF-8 or UTF-16, with any line ends. Throws InputError if it is not text.
  Source(std::string name, std::string_view bytes);
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;

  const std::string& text() const { return text_; }
  Location locate(size_t offset) const;

 private:
  std::string name_;
  std::string text_;
  std::vector<size_t> line_starts_{0};
};

struct Mark {
  const Source* source = nullptr;
  size_t offset = 0;

  Location location() const { return source->locate(offset); }
};

// The file name of a case that is read from standard input. Its relative paths start from the current folder.
inline constexpr std::string_view kStandardInput = "-";

// Throws InputError if the file can't be read or is over the size limit.
std::string read_case_bytes(const std::filesystem::path& file);

// The offset of the first byte that is not valid UTF-8, or npos.
size_t find_invalid_utf8(std::string_view text);

// Returns the longest prefix of at most `bytes` bytes that ends on a character boundary.
std::string_view clip_utf8(std::string_view text, size_t bytes);

// Quotes the user's text for a message: on one line, and shortened if it is long.
std::string in_quotes(std::string_view text);

constexpr bool is_control(char letter) {
  return static_cast<unsigned char>(letter) < 0x20 || letter == '\x7f';
}

}  // namespace lockstep
