#include "terminal/table.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "core/shape.h"

namespace lockstep {
namespace {

// `wcwidth` would need a UTF-8 locale, which batch jobs often lack. These are Unicode's main blocks.
constexpr std::array<Range, 4> kZeroWidth{
    {{0x300, 0x370}, {0x200B, 0x2010}, {0x20D0, 0x2100}, {0xFE00, 0xFE10}}};
constexpr std::array<Range, 8> kDoubleWidth{{{0x1100, 0x1160},
                                             {0x2E80, 0xA4D0},
                                             {0xAC00, 0xD7A4},
                                             {0xF900, 0xFB00},
                                             {0xFF01, 0xFF61},
                                             {0xFFE0, 0xFFE7},
                                             {0x1F300, 0x1FB00},
                                             {0x20000, 0x40000}}};

size_t width_of(int64_t code_point) {
  const auto holds = [&](const Range& range) { return range.contains(code_point); };
  if (std::ranges::any_of(kZeroWidth, holds)) return 0;
  return std::ranges::any_of(kDoubleWidth, holds) ? 2 : 1;
}

// Takes the first code point off `text`. A byte that starts none stands for itself.
int64_t take_code_point(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text.front());
  text.remove_prefix(1);
  const int length = std::countl_one(lead);
  if (length < 2 || length > 4) return lead;
  int64_t code_point = lead & (0x7F >> length);
  for (int i = 1; i < length && !text.empty() && (text.front() & 0xC0) == 0x80; ++i) {
    code_point = (code_point << 6) | (text.front() & 0x3F);
    text.remove_prefix(1);
  }
  return code_point;
}

}  // namespace

size_t display_width(std::string_view text) {
  size_t width = 0;
  while (!text.empty()) {
    if (text.starts_with("\x1b[")) {
      const size_t last = text.find_first_not_of("0123456789;", 2);
      text.remove_prefix(last == std::string_view::npos ? text.size() : last + 1);
    } else {
      width += width_of(take_code_point(text));
    }
  }
  return width;
}

Table::Table(std::vector<Align> alignments) : alignments_(std::move(alignments)) {}

void Table::add_row(std::vector<std::string> cells) {
  widths_.resize(std::max(widths_.size(), cells.size()));
  for (size_t i = 0; i < cells.size(); ++i) widths_[i] = std::max(widths_[i], display_width(cells[i]));
  rows_.push_back({.cells = std::move(cells)});
}

void Table::add_line(std::string text) { rows_.push_back({.cells = {std::move(text)}, .is_line = true}); }

std::string Table::render(std::string_view indent) const {
  std::string text;
  for (const std::string& line : lines(indent)) text.append(line).append("\n");
  return text;
}

std::vector<std::string> Table::lines(std::string_view indent) const {
  std::vector<std::string> lines;
  for (const Row& row : rows_) {
    std::string line(indent);
    for (size_t i = 0; i < row.cells.size(); ++i) {
      const std::string& cell = row.cells[i];
      const size_t padding = row.is_line ? 0 : widths_[i] - display_width(cell);
      const bool right = i < alignments_.size() && alignments_[i] == Align::right;
      line.append(right ? padding : 0, ' ').append(cell).append((right ? 0 : padding) + 2, ' ');
    }
    lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
  }
  return lines;
}

}  // namespace lockstep
