#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// The terminal columns that UTF-8 `text` takes. Colour codes and combining marks take none, and East Asian
// letters and emoji take two.
size_t display_width(std::string_view text);

enum class Align : uint8_t { left, right };

// Cells in columns that are two spaces apart. They may hold colour codes.
class Table {
 public:
  // Columns past the end of `alignments` are aligned left.
  explicit Table(std::vector<Align> alignments = {});

  // A heading is a row like any other. A row may have fewer cells than the rest.
  void add_row(std::vector<std::string> cells);
  // A line between rows that has no part in the columns' widths.
  void add_line(std::string text);

  // Each line starts with `indent` and ends with a newline, with no spaces before it.
  std::string render(std::string_view indent = "") const;
  // The same, one by one and without newlines.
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
