#include "compare/padding.h"

#include <algorithm>
#include <tuple>

#include "inputs/tensor_maker.h"

namespace lockstep {
namespace {

// Finds the dim's offset on a joint axis, from where `trimmed` lacks positions that `whole` has. `length` is
// the number of real positions in the dim.
void find_offset(const std::vector<SliceStats>& whole, const std::vector<SliceStats>& trimmed, int64_t length,
                 PaddedDim& padded) {
  const int64_t removed = std::ssize(whole) - std::ssize(trimmed);
  const int64_t last = std::ssize(trimmed) - length;
  if (last == 0) return;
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
  padded.offset = cost(end) < cost(best) + (SliceMetric::kUnrelated / 16) ? end : best;
  const double other_end = cost(end == 0 ? last : 0);
  padded.is_certain = cost(padded.offset) < other_end / 4;
}

// For an axis that holds only the padded dim, checks whether `trimmed` matches the end of `whole` rather than
// its start. Returns nothing if the values show neither clearly.
std::optional<bool> is_left_padded(const std::vector<SliceStats>& whole,
                                   const std::vector<SliceStats>& trimmed) {
  const SliceMetric metric(whole);
  const auto total_distance = [&](size_t start) {
    double total = 0;
    for (size_t i = 0; i < trimmed.size(); ++i) total += metric.distance(trimmed[i], whole[start + i]);
    return total;
  };
  const double at_start = total_distance(0);
  const double at_end = total_distance(whole.size() - trimmed.size());
  const double threshold = static_cast<double>(trimmed.size()) * SliceMetric::kUnrelated / 256;
  if (std::min(at_start, at_end) >= std::min(threshold, std::max(at_start, at_end) / 16)) return std::nullopt;
  return at_end < at_start;
}

}  // namespace

Json to_json(const PaddingMap& padding) {
  Json json = Json::array();
  for (const auto& [tap, found] : padding) {
    for (const auto& [axis, extent, dim, offset, is_certain, pads_first] : found) {
      json.push_back({{"tap", tap},
                      {"axis", axis},
                      {"extent", extent},
                      {"dim", dim},
                      {"offset", offset},
                      {"sure", is_certain},
                      {"pads_first", pads_first}});
    }
  }
  return json;
}

PaddingMap padding_from_json(const Json& json) {
  PaddingMap padding;
  for (const Json& each : json) {
    padding[each.at("tap").get<std::string>()].push_back(
        {each.at("axis").get<int>(), each.at("extent").get<int64_t>(), each.at("dim").get<std::string>(),
         each.at("offset").get<int64_t>(), each.at("sure").get<bool>(), each.at("pads_first").get<bool>()});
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
    Segment segment = padded_segment(*dim, samples, trim_to);
    segment.pads_first = padded.pads_first;
    const int64_t gap = padded.offset - previous_end[padded.axis];
    if (gap < 0 || padded.offset + dim->size > padded.extent || (!padded.is_certain && segment.trimmed == 0))
      continue;
    if (gap > 0) segments[padded.axis].push_back({gap});
    segments[padded.axis].push_back(segment);
    previous_end[padded.axis] = padded.offset + dim->size;
  }
  std::vector<PaddedAxis> axes;
  for (auto& [axis, parts] : segments) {
    if (previous_end[axis] < shape[axis]) parts.push_back({shape[axis] - previous_end[axis]});
    axes.push_back({axis, std::move(parts)});
  }
  return axes;
}

std::optional<int64_t> PaddingFinder::sample_to_trim(const Dim& dim, int64_t samples) {
  std::optional<int64_t> best;
  for (int64_t i = 0; i < std::min(samples, std::ssize(dim.lengths)); ++i) {
    if (dim.length(i) < dim.size && (!best || dim.length(i) > dim.length(*best))) best = i;
  }
  return best;
}

void PaddingFinder::add_trimmed(const Dim& dim, int64_t sample, const std::string& tap, const Array& values) {
  Trimmed trimmed{dim, sample, values.shape()};
  for (int axis = 0; axis < std::ssize(trimmed.shape); ++axis) {
    const bool may_hold_dim = trimmed.shape[axis] >= dim.length(sample);
    trimmed.stats.push_back(may_hold_dim ? slice_stats(values, axis) : std::vector<SliceStats>());
  }
  trimmed_.emplace(tap, std::move(trimmed));
}

void PaddingFinder::add_untrimmed(int64_t sample, const std::string& tap, const Array& values) {
  const Shape& whole = values.shape();
  for (auto [entry, end] = trimmed_.equal_range(tap); entry != end;) {
    const auto& [dim, trimmed_sample, shape, stats] = entry->second;
    if (trimmed_sample != sample) {
      ++entry;
      continue;
    }
    const int64_t length = dim.length(sample);
    for (int axis = 0; shape.size() == whole.size() && axis < std::ssize(shape); ++axis) {
      if (whole[axis] - shape[axis] != dim.size - length || whole[axis] < dim.size) continue;
      PaddedDim& padded = found_[tap].emplace_back(PaddedDim{axis, whole[axis], dim.name});
      padded.pads_first = left_padded_dims_.contains(dim.name);
      if (whole[axis] > dim.size) {
        find_offset(slice_stats(values, axis), stats[axis], length, padded);
        continue;
      }
      const std::optional<bool> first = is_left_padded(slice_stats(values, axis), stats[axis]);
      // Assume right padding, until some tap shows that this dim is padded on the left.
      padded.is_certain = first.has_value() || !padded.pads_first;
      padded.pads_first = first.value_or(padded.pads_first);
      if (padded.pads_first) left_padded_dims_.insert(dim.name);
    }
    entry = trimmed_.erase(entry);
  }
}

}  // namespace lockstep
