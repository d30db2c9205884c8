#include "align/tap_rows.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

#include "compare/real_view.h"
#include "core/tap_key.h"

namespace lockstep {
namespace {

// Reads `values` as [outer, a, b], and returns the elements of [outer, b, a] in `shape`.
Array swap_last_axes(const Array& values, int64_t a, int64_t b, Shape shape) {
  if (a == 1 || b == 1 || values.size() == 0) return values.reshaped(std::move(shape));
  const Array swapped(values.dtype(), std::move(shape));
  const size_t size = size_of(values.dtype());
  const std::byte* source = values.bytes().data();
  std::byte* target = swapped.bytes().data();
  for (int64_t start = 0, count = values.size(); start < count; start += a * b) {
    for (int64_t i = 0; i < a; ++i) {
      for (int64_t j = 0; j < b; ++j, source += size)
        std::memcpy(target + ((start + (j * a) + i) * size), source, size);
    }
  }
  return swapped;
}

int64_t elements_after(const Shape& shape, size_t axis) {
  return axis < shape.size() ? element_count({shape.begin() + static_cast<int>(axis) + 1, shape.end()}) : 1;
}

Array as_table(const Array& values, ChannelAxis axis) {
  const Shape& shape = values.shape();
  return swap_last_axes(values, axis.width(shape), elements_after(shape, axis.index_in(shape)),
                        {element_count(axis.row_shape(shape)), axis.width(shape)});
}

void add_row_kinds(const ReferenceTap& reference, ChannelAxis axis, std::vector<RowKind>& kinds) {
  Shape shape = reference.piece.values.shape();
  if (const size_t index = axis.index_in(shape); index < shape.size()) shape[index] = 1;
  const size_t start = kinds.size();
  kinds.resize(start + element_count(shape), reference.is_optional ? RowKind::optional : RowKind::required);
  for (const auto& [padded, segments] : reference.piece.placement.padded) {
    std::vector<bool> is_real;
    for (const Segment& segment : segments) {
      const Range real = segment.real_end(segment.lengths.empty() ? segment.extent : segment.lengths.front(),
                                          segment.extent);
      for (int64_t i = 0; i < segment.extent; ++i) is_real.push_back(real.contains(i));
    }
    const int64_t inner = elements_after(shape, padded);
    for (size_t row = 0; start + row < kinds.size(); ++row) {
      if (!is_real[row / inner % is_real.size()]) kinds[start + row] = RowKind::padding;
    }
  }
}

// Copies rows into a table of the reference's shape.
class RowJoiner {
 public:
  RowJoiner(const Array& reference, DType dtype)
      : whole_(dtype, reference.shape()),
        is_written_(reference.size()),
        copies_differ_(reference.shape()[0]),
        width_(reference.shape()[1]),
        expected_(reference.cast(dtype)) {
    std::ranges::copy(expected_.bytes(), whole_.bytes().begin());
  }

  void add(const Array& piece, const RowMap::Piece& map, const Indices& columns) {
    // Consecutive columns, by their place in the piece.
    std::vector<Range> runs;
    for (int64_t i = 0; i < std::ssize(columns); ++i) {
      if (columns[i] == kUnmapped) continue;
      if (runs.empty() || runs.back().end != i || columns[i] != columns[i - 1] + 1) runs.push_back({i, i});
      ++runs.back().end;
    }
    const auto add_row = [&](int64_t own, int64_t row) {
      for (const Range& run : runs)
        put_run(piece, run.shifted(own * std::ssize(columns)), row, columns[run.begin]);
    };
    for (int64_t own = 0; own < std::ssize(map.rows); ++own) {
      if (map.rows[own] != kUnmapped) add_row(own, map.rows[own]);
    }
    for (const auto& [own, row] : map.shared) add_row(own, row);
  }

  JoinedTap result(Range block, const std::vector<RowKind>& kinds) const {
    JoinedTap joined;
    bool has_rows = false;
    bool needs_rows = false;
    for (int64_t row = block.begin; row < block.end; ++row) {
      if (kinds[row] == RowKind::padding) continue;
      const uint8_t* flags = is_written_.data() + (row * width_);
      needs_rows = true;
      has_rows |= std::memchr(flags, 1, width_) != nullptr;
      joined.missing_rows += std::memchr(flags, 0, width_) != nullptr ? 1 : 0;
      joined.copies_differ |= copies_differ_[row];
    }
    if (has_rows || !needs_rows) joined.values = whole_.take(0, {block});
    return joined;
  }

 private:
  // Infinite if the values differ in a NaN or an infinity.
  double squared_error(const Array& values, int64_t start, Range place) const {
    const int64_t parts = reals_per_element(values);
    double sum = 0;
    with_element_type(values.dtype(), [&]<typename T>() {
      using Number = std::conditional_t<std::is_class_v<T>, float, T>;
      const T* own = values.as<const T>().data() + (start * parts);
      const T* expected = expected_.as<const T>().data() + (place.begin * parts);
      for (int64_t i = 0; i < place.size() * parts; ++i) {
        const auto a = static_cast<double>(static_cast<Number>(own[i]));
        const auto b = static_cast<double>(static_cast<Number>(expected[i]));
        if (a != b && !(std::isnan(a) && std::isnan(b))) sum += (a - b) * (a - b);
      }
    });
    return std::isnan(sum) ? HUGE_VAL : sum;
  }

  void put_run(const Array& piece, Range own, int64_t row, int64_t column) {
    const Range place = Range{0, own.size()}.shifted((row * width_) + column);
    const size_t size = size_of(whole_.dtype());
    const std::byte* source = piece.bytes().data() + (own.begin * size);
    std::byte* target = whole_.bytes().data() + (place.begin * size);
    uint8_t* flags = is_written_.data() + place.begin;
    const bool is_copy = std::memchr(flags, 1, own.size()) != nullptr;
    std::memset(flags, 1, own.size());
    if (is_copy) {
      if (std::memcmp(source, target, own.size() * size) == 0) return;
      copies_differ_[row] = true;
      if (squared_error(piece, own.begin, place) < squared_error(whole_, place.begin, place)) return;
    }
    std::memcpy(target, source, own.size() * size);
  }

  Array whole_;
  std::vector<uint8_t> is_written_;
  std::vector<bool> copies_differ_;
  int64_t width_;
  Array expected_;
};

}  // namespace

size_t ChannelAxis::index_in(const Shape& shape) const {
  if (axis == kNone || shape.empty()) return shape.size();
  return axis == kLast ? shape.size() - 1 : std::min<size_t>(axis, shape.size());
}

int64_t ChannelAxis::width(const Shape& shape) const {
  return index_in(shape) < shape.size() ? shape[index_in(shape)] : 1;
}

Shape ChannelAxis::row_shape(Shape shape) const {
  if (const size_t index = index_in(shape); index < shape.size())
    shape.erase(shape.begin() + static_cast<int>(index));
  return shape;
}

std::vector<ChannelAxis> channel_axes(const std::vector<RankPiece>& pieces,
                                      const std::vector<ReferenceTap>& references) {
  constexpr int64_t kMaxSingleElements = int64_t{1} << 20;
  const Shape& first = references.front().piece.values.shape();
  const auto has_channels = [&](ChannelAxis axis) {
    const auto in_reference = [&](const ReferenceTap& each) {
      const Shape& shape = each.piece.values.shape();
      return axis.width(shape) == axis.width(first) &&
             std::ranges::count(each.piece.placement.padded, static_cast<int>(axis.index_in(shape)),
                                &PaddedAxis::axis) == 0;
    };
    const auto in_piece = [&](const RankPiece& each) {
      return axis.axis == ChannelAxis::kLast || each.piece.values.shape().size() == first.size();
    };
    return axis.width(first) > 1 && std::ranges::all_of(references, in_reference) &&
           std::ranges::all_of(pieces, in_piece);
  };
  std::vector<ChannelAxis> axes;
  // Videos have their channels second, and most else has them last.
  if (first.size() >= 5) axes.push_back({1});
  axes.push_back({ChannelAxis::kLast});
  if (first.size() == 3 || first.size() == 4) axes.push_back({1});
  std::erase_if(axes, std::not_fn(has_channels));
  int64_t elements = 0;
  for (const ReferenceTap& each : references) elements += each.piece.values.size();
  if ((axes.empty() || first.size() <= 2 || first.back() == 1) && elements <= kMaxSingleElements)
    axes.push_back({ChannelAxis::kNone});
  return axes;
}

TapRows::TapRows(const std::vector<RankPiece>& pieces, const std::vector<ReferenceTap>& references,
                 ChannelAxis axis, double epsilon)
    : references_(references), axis_(axis), tables_{.epsilon = epsilon} {
  for (const auto& [rank, piece] : pieces)
    tables_.pieces.push_back({rank, TapKey::parse(piece.name).call, as_table(piece.values, axis)});
  for (const ReferenceTap& reference : references) {
    const int64_t start = std::ssize(tables_.kinds);
    add_row_kinds(reference, axis, tables_.kinds);
    tables_.blocks.push_back({start, std::ssize(tables_.kinds)});
  }
  const Array& first = references.front().piece.values;
  if (references.size() == 1) {
    tables_.reference = as_table(first, axis);
    return;
  }
  const int64_t width = axis.width(first.shape());
  tables_.reference = Array(first.dtype(), {std::ssize(tables_.kinds), width});
  for (size_t i = 0; i < references.size(); ++i) {
    put(as_table(references[i].piece.values.cast(first.dtype()), axis), {{tables_.blocks[i]}, {{0, width}}},
        tables_.reference);
  }
}

std::vector<JoinedTap> TapRows::join(const RowMap& map, const ColumnMaps& columns,
                                     std::optional<int> rank) const {
  RowJoiner joiner(tables_.reference, tables_.pieces.front().values.dtype());
  for (size_t i = 0; i < tables_.pieces.size(); ++i) {
    if (rank.value_or(tables_.pieces[i].rank) == tables_.pieces[i].rank)
      joiner.add(tables_.pieces[i].values, map.pieces[i], columns[i]);
  }
  std::vector<JoinedTap> taps;
  for (size_t i = 0; i < references_.size(); ++i) {
    std::optional<Array>& values = taps.emplace_back(joiner.result(tables_.blocks[i], tables_.kinds)).values;
    const Shape& shape = references_[i].piece.values.shape();
    if (values)
      values =
          swap_last_axes(*values, elements_after(shape, axis_.index_in(shape)), axis_.width(shape), shape);
  }
  return taps;
}

}  // namespace lockstep
