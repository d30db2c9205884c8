#include "store/figure_table.h"

#include <algorithm>
#include <type_traits>

#include "core/json.h"

namespace lockstep {
namespace {

// Calls `visit(name, field)` for each column in turn.
template <typename Row, typename Visit>
void for_each_column(Row& row, const Visit& visit) {
  auto& figures = row.figures;
  visit("tap", row.tap);
  visit("sample", row.sample);
  visit("state", row.state);
  visit("reference_shape", row.reference_shape);
  visit("reference_mean_abs", figures.reference.mean_abs);
  visit("reference_sum", figures.reference.sum);
  visit("reference_min", figures.reference.min);
  visit("reference_max", figures.reference.max);
  visit("reference_not_finite", figures.reference.not_finite);
  visit("variant_shape", row.variant_shape);
  visit("variant_mean_abs", figures.variant.mean_abs);
  visit("variant_sum", figures.variant.sum);
  visit("variant_min", figures.variant.min);
  visit("variant_max", figures.variant.max);
  visit("variant_not_finite", figures.variant.not_finite);
  visit("elements", figures.elements);
  visit("max_difference", figures.max_difference);
  visit("mean_difference", figures.mean_difference);
  visit("median_difference", figures.median_difference);
  visit("mismatched", figures.mismatched);
  visit("worst_index", figures.worst_index);
  visit("new_not_finite", figures.new_not_finite);
  visit("relative_error", figures.relative_error);
  visit("reference_error", figures.reference_error);
  visit("noise_ratio", figures.noise_ratio);
  visit("note", row.note);
  visit("inferred", row.inferred);
  visit("noise", figures.noise);
  visit("flipped", figures.flipped);
}

// Numbers are stored in binary, and everything else as text.
template <typename Field>
concept Number = std::is_arithmetic_v<Field>;

std::string encode(const Number auto& number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}
std::string encode(const std::string& text) { return text; }
std::string encode(TapState state) { return std::string(name_of(state)); }
std::string encode(NoiseMeasure noise) { return std::string(name_of(noise)); }
std::string encode(const std::optional<Shape>& shape) { return shape ? to_string(*shape) : ""; }

void decode(std::string_view cell, Number auto& number) {
  cell.copy(reinterpret_cast<char*>(&number), sizeof number);
}
void decode(std::string_view cell, std::string& text) { text = h5::unpadded(cell); }

void decode(std::string_view cell, TapState& state) {
  const std::string name = h5::unpadded(cell);
  const std::optional<TapState> parsed = parse_tap_state(name);
  if (!parsed) throw h5::Error("it has the unknown state '" + name + "'");
  state = *parsed;
}

void decode(std::string_view cell, NoiseMeasure& noise) {
  for (const NoiseMeasure each : {NoiseMeasure::oracle, NoiseMeasure::jitter}) {
    if (h5::unpadded(cell) == name_of(each)) noise = each;
  }
}
void decode(std::string_view cell, std::optional<Shape>& shape) {
  const std::string text = h5::unpadded(cell);
  if (!text.empty()) shape = Json::parse(text).get<Shape>();
}

template <typename Field>
h5::Handle column_type(size_t width) {
  if constexpr (Number<Field>) {
    return h5::Handle(H5Tcopy(std::is_integral_v<Field> ? H5T_NATIVE_INT64 : H5T_NATIVE_DOUBLE));
  } else {
    return h5::text_type(width);
  }
}

struct Column {
  size_t offset = 0;
  size_t width = 1;
};

// Lays out the columns without gaps, each as wide as its widest cell.
std::vector<Column> columns_for(const std::vector<TapRow>& rows) {
  const TapRow blank;
  std::vector<Column> columns;
  for_each_column(blank, [&](const char* /*name*/, const auto& field) {
    columns.push_back({.width = std::max<size_t>(1, encode(field).size())});
  });
  for (const TapRow& row : rows) {
    auto column = columns.begin();
    for_each_column(row, [&](const char* /*name*/, const auto& field) {
      column->width = std::max(column->width, encode(field).size());
      ++column;
    });
  }
  for (size_t i = 1; i < columns.size(); ++i)
    columns[i].offset = columns[i - 1].offset + columns[i - 1].width;
  return columns;
}

std::vector<Column> columns_in(hid_t table_type) {
  const TapRow blank;
  std::vector<Column> columns;
  for_each_column(blank, [&]<typename Field>(const char* name, const Field& /*field*/) {
    const int member = H5Tget_member_index(table_type, name);
    // Files of 0.1.0 end with the column `inferred`.
    if (member < 0 && (name == std::string_view("noise") || name == std::string_view("flipped"))) {
      columns.push_back({.width = 0});
      return;
    }
    if (member < 0) throw h5::Error(std::string("it has no column '") + name + "'");
    const h5::Handle type(H5Tget_member_type(table_type, member));
    const size_t width = H5Tget_size(*type);
    if (H5Tequal(*type, *column_type<Field>(width)) <= 0) {
      throw h5::Error(std::string("its column '") + name + "' has the wrong type");
    }
    columns.push_back({.offset = H5Tget_member_offset(table_type, member), .width = width});
  });
  return columns;
}

}  // namespace

void write_figure_table(hid_t group, const std::string& name, const std::vector<TapRow>& rows) {
  const std::vector<Column> columns = columns_for(rows);
  const size_t row_size = columns.back().offset + columns.back().width;
  const h5::Handle type(H5Tcreate(H5T_COMPOUND, row_size));
  const TapRow blank;
  auto column = columns.begin();
  for_each_column(blank, [&]<typename Field>(const char* title, const Field& /*field*/) {
    h5::check(H5Tinsert(*type, title, column->offset, *column_type<Field>(column->width)));
    ++column;
  });

  std::string cells;
  cells.reserve(rows.size() * row_size);
  for (const TapRow& row : rows) {
    column = columns.begin();
    for_each_column(row, [&](const char* /*name*/, const auto& field) {
      const std::string cell = encode(field);
      cells.append(cell).append(column->width - cell.size(), '\0');
      ++column;
    });
  }
  h5::write_dataset(group, name, *type, {std::ssize(rows)}, std::as_bytes(std::span(cells)));
}

std::vector<TapRow> read_figure_table(hid_t dataset) {
  const h5::Handle type(H5Dget_type(dataset));
  const std::vector<Column> columns = columns_in(*type);
  const size_t row_size = H5Tget_size(*type);
  std::vector<TapRow> rows(element_count(h5::shape_of(*h5::Handle(H5Dget_space(dataset)))));
  std::string cells(rows.size() * row_size, '\0');
  if (!rows.empty()) h5::check(H5Dread(dataset, *type, H5S_ALL, H5S_ALL, H5P_DEFAULT, cells.data()));
  h5::verify_checksum(dataset, std::as_bytes(std::span(cells)));

  std::string_view rest = cells;
  for (TapRow& row : rows) {
    auto column = columns.begin();
    for_each_column(row, [&](const char* /*name*/, auto& field) {
      decode(rest.substr(column->offset, column->width), field);
      ++column;
    });
    rest.remove_prefix(row_size);
  }
  return rows;
}

}  // namespace lockstep
