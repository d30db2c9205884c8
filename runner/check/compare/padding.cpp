#include "compare/padding.h"

#include <algorithm>
#include <tuple>

#include "inputs/tensor_maker.h"

namespace lockstep {
namespace {

// The distance of two slices that differ only by rounding.
double rounding_distance(DType model, const Array& tap) {
  return SliceMetric::kUnrelated / (is_half(model) || is_half(tap.dtype()) ? 256 : 1e6);
}

// Finds the dim's offset on a joint axis, from where `trimmed` lacks positions that `whole` has. `length` is
// the number of real positions in the dim. Returns how badly that offset fits.
double find_offset(const std::vector<SliceStats>& whole, const std::vector<SliceStats>& trimmed,
                   int64_t length, double rounding, PaddedDim& padded) {
  const int64_t removed = std::ssize(whole) - std::ssize(trimmed);
  const int64_t last = std::ssize(trimmed) - length;
  if (last == 0) return 0;
  const SliceMetric metric(trimmed);
  // costs[i] is the total distance if the removed positions came just before position i.
  std::vector<double> costs{0};
  for (int64_t i = 0; i < std::ssize(trimmed); ++i)
    costs[0] += metric.distance(trimmed[i], whole[i + removed]);
  for (int64_t i = 0; i < std::ssize(trimmed); ++i) {
    costs.push_back(costs.back() - metric.distance(trimmed[i], whole[i + removed]) +
                    metric.distance(trimmed[i], whole[i]));
  }
  const auto by_offset = costs.begin() + (padded.pads_first ? 0 : length);
  const auto cost = [&](int64_t offset) { return by_offset[offset]; };
  const int64_t best = std::min_element(by_offset, by_offset + last + 1) - by_offset;
  // Neighbouring offsets differ in only one position, so noise could pick either. Prefer an end of the axis.
  const int64_t end = cost(0) <= cost(last) ? 0 : last;
  padded.offset = cost(end) < cost(best) + (16 * rounding) ? end : best;
  const double other_end = cost(end == 0 ? last : 0);
  padded.is_certain = cost(padded.offset) < other_end / 4;
  // The same gap can be read as either side's padding. A dim is more likely at an end of the axis.
  return cost(padded.offset) + (padded.offset == end ? 0 : SliceMetric::kUnrelated / 16);
}

// Counts the last positions of `trimmed` that `whole` has at its own end, and not in the same place.
int64_t positions_at_end(const std::vector<SliceStats>& whole, const std::vector<SliceStats>& trimmed,
                         double rounding) {
  const SliceMetric metric(whole);
  const size_t removed = whole.size() - trimmed.size();
  const auto is_moved = [&](size_t i) {
    return metric.distance(trimmed[i], whole[i + removed]) <
           std::min(8 * rounding, metric.distance(trimmed[i], whole[i]) / 4);
  };
  size_t start = trimmed.size();
  while (start > 0 && is_moved(start - 1)) --start;
  return static_cast<int64_t>(trimmed.size() - start);
}

// Maps the lengths in `segment` to positions on a derived axis. Fails for a length that was not tried.
std::optional<Segment> derived_segment(const Segment& segment, const PaddedDim& padded) {
  const auto& positions = padded.real_positions;
  if (!positions.contains(segment.extent)) return std::nullopt;
  Segment derived{positions.at(segment.extent), positions.rbegin()->second - positions.at(segment.extent)};
  for (const int64_t length : segment.lengths) {
    if (!positions.contains(length) || positions.at(length) > derived.extent) return std::nullopt;
    derived.lengths.push_back(positions.at(length));
  }
  return derived;
}

}  // namespace

Json to_json(const PaddingMap& padding) {
  Json json = Json::array();
  for (const auto& [tap, found] : padding) {
    for (const auto& [axis, extent, dim, offset, is_certain, pads_first, real_positions] : found) {
      json.push_back({{"tap", tap},
                      {"axis", axis},
                      {"extent", extent},
                      {"dim", dim},
                      {"offset", offset},
                      {"sure", is_certain},
                      {"pads_first", pads_first}});
      if (!real_positions.empty()) json.back()["real_positions"] = real_positions;
    }
  }
  return json;
}

PaddingMap padding_from_json(const Json& json) {
  PaddingMap padding;
  for (const Json& each : json) {
    padding[each.at("tap").get<std::string>()].push_back(
        {each.at("axis").get<int>(), each.at("extent").get<int64_t>(), each.at("dim").get<std::string>(),
         each.at("offset").get<int64_t>(), each.at("sure").get<bool>(), each.at("pads_first").get<bool>(),
         each.value("real_positions", std::map<int64_t, int64_t>())});
  }
  return padding;
}

std::vector<PaddedAxis> padded_axes(std::vector<PaddedDim> found, const Shape& shape,
                                    const std::vector<Dim>& dims, Range samples,
                                    std::optional<Range> trim_to) {
  std::ranges::sort(found, {}, [](const PaddedDim& padded) { return std::tie(padded.axis, padded.offset); });
  std::map<int, std::vector<Segment>> segments;
  std::map<int, int64_t> previous_end;
  for (const PaddedDim& padded : found) {
    const auto dim = std::ranges::find(dims, padded.dim, &Dim::name);
    if (dim == dims.end() || padded.axis >= std::ssize(shape) || shape[padded.axis] != padded.extent)
      continue;
    std::optional<Segment> segment = padded_segment(*dim, samples, trim_to);
    if (!padded.real_positions.empty()) segment = derived_segment(*segment, padded);
    if (!segment) continue;
    segment->pads_first = padded.pads_first;
    const int64_t gap = padded.offset - previous_end[padded.axis];
    const int64_t end = padded.offset + segment->extent + segment->trimmed;
    if (gap < 0 || end > padded.extent || (!padded.is_certain && segment->trimmed == 0)) continue;
    // A guess must not leave out positions that may be real.
    if (!padded.is_certain && end - padded.offset == padded.extent) segment->lengths.clear();
    if (gap > 0) segments[padded.axis].push_back({gap});
    segments[padded.axis].push_back(*segment);
    previous_end[padded.axis] = end;
  }
  std::vector<PaddedAxis> axes;
  for (auto& [axis, parts] : segments) {
    if (previous_end[axis] < shape[axis]) parts.push_back({shape[axis] - previous_end[axis]});
    axes.push_back({axis, std::move(parts)});
  }
  return axes;
}

std::vector<int64_t> PaddingFinder::samples_to_trim(const Dim& dim, int64_t samples) {
  std::map<int64_t, int64_t, std::greater<>> by_length;
  for (int64_t i = 0; i < std::min(samples, std::ssize(dim.lengths)); ++i) {
    if (dim.length(i) < dim.size) by_length.try_emplace(dim.length(i), i);
  }
  std::vector<int64_t> chosen;
  chosen.reserve(by_length.size());
  for (const auto& [length, sample] : by_length) chosen.push_back(sample);
  return chosen;
}

void PaddingFinder::add_trimmed(const Dim& dim, int64_t sample, const std::string& tap, const Array& values) {
  for (auto [entry, end] = trimmed_.equal_range(tap); entry != end; ++entry) {
    if (entry->second.dim.name != dim.name) continue;
    entry->second.shapes[dim.length(sample)] = values.shape();
    return;
  }
  Trimmed trimmed{dim, sample, values.shape(), {}, {{dim.length(sample), values.shape()}}};
  for (int axis = 0; axis < std::ssize(trimmed.shape); ++axis)
    trimmed.stats.push_back(slice_stats(values, axis));
  trimmed_.emplace(tap, std::move(trimmed));
}

// For an axis that holds only the padded dim, checks which end of `whole` the trimmed tap matches.
void PaddingFinder::find_side(const std::vector<SliceStats>& whole, const std::vector<SliceStats>& trimmed,
                              double rounding, PaddedDim& padded) {
  const SliceMetric metric(whole);
  // The last position of a derived axis may have seen padding, so it does not count.
  const size_t skipped = !padded.real_positions.empty() && trimmed.size() > 1 ? 1 : 0;
  const auto distance = [&](size_t first, size_t shift) {
    double total = 0;
    for (size_t i = first; i < first + trimmed.size() - skipped; ++i)
      total += metric.distance(trimmed[i], whole[shift + i]);
    return total / static_cast<double>(trimmed.size() - skipped);
  };
  const double at_start = distance(0, 0);
  const double at_end = distance(skipped, whole.size() - trimmed.size());
  const auto [nearer, further] = std::minmax(at_start, at_end);
  // Only a match within rounding counts: position embeddings can make the wrong end look similar.
  const bool confirms_earlier_tap =
      sides_.contains(padded.dim) && sides_.at(padded.dim) == (at_end < at_start);
  padded.is_certain = confirms_earlier_tap ? nearer < std::min(8 * rounding, further / 4)
                                           : nearer < std::min(rounding, further / 16);
  if (padded.is_certain) sides_[padded.dim] = padded.pads_first = at_end < at_start;
}

// `axis` is one that is shorter in the trimmed tap.
PaddedDim PaddingFinder::locate(const Trimmed& trimmed, const Array& values, int axis) {
  const auto& [dim, sample, shape, stats, shapes] = trimmed;
  const int64_t length = dim.length(sample);
  const int64_t extent = values.shape()[axis];
  PaddedDim padded{axis, extent, dim.name};
  padded.pads_first = sides_.contains(dim.name) && sides_.at(dim.name);
  const bool holds_dim = extent - shape[axis] == dim.size - length && extent >= dim.size;
  if (!holds_dim) {
    padded.real_positions[dim.size] = extent;
    for (const auto& [other_length, other] : shapes) {
      if (other.size() == shape.size()) padded.real_positions[other_length] = other[axis];
    }
  }
  std::vector<SliceStats> slices = slice_stats(values, axis);
  const double rounding = rounding_distance(dtype_, values);
  if (!holds_dim || extent == dim.size) {
    // Real positions may follow the padding of a derived axis, as a summary token or another dim does.
    int64_t after = holds_dim || padded.pads_first ? 0 : positions_at_end(slices, stats[axis], rounding);
    // Until a tap has shown the side, several such positions may also be left-padded tokens after a prefix.
    if (after > 1 && !sides_.contains(dim.name)) after = 0;
    std::vector<SliceStats> own = stats[axis];
    if (std::ranges::all_of(padded.real_positions, [&](const auto& each) { return each.second > after; })) {
      for (auto& [other_length, positions] : padded.real_positions) positions -= after;
      slices.resize(slices.size() - after);
      own.resize(own.size() - after);
    }
    find_side(slices, own, rounding, padded);
    return padded;
  }
  PaddedDim other_side = padded;
  other_side.pads_first = !padded.pads_first;
  const double cost = find_offset(slices, stats[axis], length, rounding, padded);
  const bool is_other_side =
      !sides_.contains(dim.name) && find_offset(slices, stats[axis], length, rounding, other_side) < cost / 2;
  return is_other_side ? other_side : padded;
}

void PaddingFinder::add_untrimmed(int64_t sample, const std::string& tap, const Array& values) {
  const Shape& whole = values.shape();
  for (auto [entry, end] = trimmed_.equal_range(tap); entry != end;) {
    if (entry->second.sample != sample) {
      ++entry;
      continue;
    }
    const Shape& shape = entry->second.shape;
    for (int axis = 0; shape.size() == whole.size() && axis < std::ssize(shape); ++axis) {
      if (shape[axis] < whole[axis] && shape[axis] > 0)
        found_[tap].push_back(locate(entry->second, values, axis));
    }
    entry = trimmed_.erase(entry);
  }
}

}  // namespace lockstep
