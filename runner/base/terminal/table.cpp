#include "terminal/table.h"

#include <utf8proc.h>

#include <algorithm>
#include <utility>

namespace lockstep {

size_t display_width(std::string_view text) {
  size_t width = 0;
  while (!text.empty()) {
    if (text.starts_with("\x1b[")) {
      const size_t last = text.find_first_not_of("0123456789;", 2);
      text.remove_prefix(last == std::string_view::npos ? text.size() : last + 1);
      continue;
    }
    // `wcwidth` would need a UTF-8 locale, which batch jobs often lack. An invalid byte counts as one column.
    utf8proc_int32_t code = 0;
    const auto length =
        utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
    width += length > 1 ? utf8proc_charwidth(code) : 1;
    text.remove_prefix(length > 1 ? length : 1);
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
