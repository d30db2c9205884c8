#pragma once

// Aligned text tables for the terminal.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// Returns the width of UTF-8 `text` in terminal columns. Colour codes and combining marks have width 0. East
// Asian characters and emoji have width 2.
size_t display_width(std::string_view text);

enum class Align : uint8_t { left, right };

// A table whose columns are two spaces apart. Cells may contain colour codes.
class Table {
 public:
  // Columns past the end of `alignments` are aligned left.
  explicit Table(std::vector<Align> alignments = {});

  // Adds a row or a heading. Rows may have different numbers of cells.
  void add_row(std::vector<std::string> cells);
  // Adds a line of free text, which does not affect the column widths.
  void add_line(std::string text);

  // Each line starts with `indent`, has no trailing spaces, and ends with a newline.
  std::string render(std::string_view indent = "") const;
  // Like render(), but returns separate lines without newlines.
  std::vector<std::string> lines(std::string_view indent = "") const;

 private:
  struct Row {
    std::vector<std::string> cells;
    bool is_line = false;
  };

  std::vector<Align> alignments_;
  std::vector<size_t> widths_;
  std::vector<Row> rows_;
};

}  // namespace lockstep
