#include "compare/padding.h"

#include <algorithm>
#include <tuple>

namespace lockstep {
namespace {

// Finds where positions were taken out of `whole`, beside `length` real ones, to leave `trimmed`.
void locate(const std::vector<Signature>& whole, const std::vector<Signature>& trimmed, int64_t length,
            PaddedPlace& place) {
  const int64_t cut = std::ssize(whole) - std::ssize(trimmed);
  const int64_t last = std::ssize(trimmed) - length;
  if (last == 0) return;
  const SignatureScale scale(trimmed);
  // costs[gap] is the misfit with the gap before that position.
  std::vector<double> costs{0};
  for (int64_t i = 0; i < std::ssize(trimmed); ++i) costs[0] += scale.distance(trimmed[i], whole[i + cut]);
  for (int64_t i = 0; i < std::ssize(trimmed); ++i) {
    costs.push_back(costs.back() - scale.distance(trimmed[i], whole[i + cut]) +
                    scale.distance(trimmed[i], whole[i]));
  }
  const auto by_offset = costs.begin() + (place.pads_first ? 0 : length);
  const auto cost = [&](int64_t offset) { return by_offset[offset]; };
  const int64_t best = std::min_element(by_offset, by_offset + last + 1) - by_offset;
  // Neighbouring offsets differ in one position, which noise can decide; the two ends are far likelier.
  const int64_t end = cost(0) <= cost(last) ? 0 : last;
  place.offset = cost(end) < cost(best) + (SignatureScale::kUnrelated / 16) ? end : best;
  const double other_end = cost(end == 0 ? last : 0);
  place.sure = cost(place.offset) < other_end / 4;
}

// For an axis that holds the dim alone: whether `trimmed` is the end of `whole` and not its start. Nothing if
// the values don't tell.
std::optional<bool> is_padded_first(const std::vector<Signature>& whole,
                                    const std::vector<Signature>& trimmed) {
  const SignatureScale scale(whole);
  const auto misfit = [&](size_t start) {
    double total = 0;
    for (size_t i = 0; i < trimmed.size(); ++i) total += scale.distance(trimmed[i], whole[start + i]);
    return total;
  };
  const double at_start = misfit(0);
  const double at_end = misfit(whole.size() - trimmed.size());
  const double near = static_cast<double>(trimmed.size()) * SignatureScale::kUnrelated / 256;
  if (std::min(at_start, at_end) >= std::min(near, std::max(at_start, at_end) / 16)) return std::nullopt;
  return at_end < at_start;
}

Segment segment_of(const Dim& dim, Range samples, std::optional<Range> trim_to) {
  Segment segment{trim_to ? 0 : dim.size};
  for (int64_t i = samples.begin; i < samples.end; ++i) segment.lengths.push_back(dim.length(i));
  for (int64_t i = trim_to.value_or(Range{}).begin; i < trim_to.value_or(Range{}).end; ++i)
    segment.extent = std::max(segment.extent, dim.length(i));
  segment.trimmed = dim.size - segment.extent;
  return segment;
}

}  // namespace

Json to_json(const PaddingMap& padding) {
  Json json = Json::array();
  for (const auto& [tap, places] : padding) {
    for (const auto& [axis, extent, dim, offset, sure, pads_first] : places) {
      json.push_back({{"tap", tap},
                      {"axis", axis},
                      {"extent", extent},
                      {"dim", dim},
                      {"offset", offset},
                      {"sure", sure},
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

std::vector<PaddedAxis> padded_axes(std::vector<PaddedPlace> places, const Shape& shape,
                                    const std::vector<Dim>& dims, Range samples,
                                    std::optional<Range> trim_to) {
  std::ranges::sort(places, {}, [](const PaddedPlace& place) { return std::tie(place.axis, place.offset); });
  std::map<int, std::vector<Segment>> segments;
  std::map<int, int64_t> reached;
  for (const PaddedPlace& place : places) {
    const auto dim = std::ranges::find(dims, place.dim, &Dim::name);
    if (dim == dims.end() || place.axis >= std::ssize(shape) || shape[place.axis] != place.extent) continue;
    Segment segment = segment_of(*dim, samples, trim_to);
    segment.pads_first = place.pads_first;
    const int64_t gap = place.offset - reached[place.axis];
    if (gap < 0 || place.offset + dim->size > place.extent || (!place.sure && segment.trimmed == 0)) continue;
    if (gap > 0) segments[place.axis].push_back({gap});
    segments[place.axis].push_back(segment);
    reached[place.axis] = place.offset + dim->size;
  }
  std::vector<PaddedAxis> axes;
  for (auto& [axis, found] : segments) {
    if (reached[axis] < shape[axis]) found.push_back({shape[axis] - reached[axis]});
    axes.push_back({axis, std::move(found)});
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
    trimmed.signatures.push_back(may_hold_dim ? signatures_of(values, axis) : std::vector<Signature>());
  }
  trimmed_.emplace(tap, std::move(trimmed));
}

void PaddingFinder::add_whole(int64_t sample, const std::string& tap, const Array& values) {
  const Shape& whole = values.shape();
  for (auto [entry, end] = trimmed_.equal_range(tap); entry != end;) {
    const auto& [dim, trimmed_sample, shape, signatures] = entry->second;
    if (trimmed_sample != sample) {
      ++entry;
      continue;
    }
    const int64_t length = dim.length(sample);
    for (int axis = 0; shape.size() == whole.size() && axis < std::ssize(shape); ++axis) {
      if (whole[axis] - shape[axis] != dim.size - length || whole[axis] < dim.size) continue;
      PaddedPlace& place = found_[tap].emplace_back(PaddedPlace{axis, whole[axis], dim.name});
      place.pads_first = padded_first_.contains(dim.name);
      if (whole[axis] > dim.size) {
        locate(signatures_of(values, axis), signatures[axis], length, place);
        continue;
      }
      const std::optional<bool> first = is_padded_first(signatures_of(values, axis), signatures[axis]);
      // Padding is taken to come last, but only while nothing has shown otherwise.
      place.sure = first.has_value() || !place.pads_first;
      place.pads_first = first.value_or(place.pads_first);
      if (place.pads_first) padded_first_.insert(dim.name);
    }
    entry = trimmed_.erase(entry);
  }
}

}  // namespace lockstep
