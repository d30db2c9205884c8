#include "compare/shard_map.h"

#include <algorithm>

#include "os/document.h"

namespace lockstep {
namespace {

Json range_as_pair(Range range) { return Json::array({range.begin, range.end}); }
Range range_from_pair(const Json& pair) { return {pair.at(0).get<int64_t>(), pair.at(1).get<int64_t>()}; }

Json shard_map_json(const ShardMap& shard_map) {
  Json json{{"samples", range_as_pair(shard_map.samples)},
            {"shape", shard_map.shape},
            {"sample_axis", or_null(shard_map.placement.sample_axis)},
            {"padded", Json::array()},
            {"ranks", Json::array()},
            {"later_terms", shard_map.later_terms}};
  if (shard_map.scale != 1) json["scale"] = shard_map.scale;
  for (const auto& [axis, segments] : shard_map.placement.padded) {
    Json all = Json::array();
    for (const auto& [extent, trimmed, lengths, pads_first] : segments)
      all.push_back(
          {{"extent", extent}, {"trimmed", trimmed}, {"lengths", lengths}, {"pads_first", pads_first}});
    json["padded"].push_back({{"axis", axis}, {"segments", all}});
  }
  for (const auto& [rank, region] : shard_map.holders) {
    Json held = Json::array();
    for (const std::vector<Range>& ranges : region) {
      Json& axis = held.emplace_back(Json::array());
      for (const Range& range : ranges) axis.push_back(range_as_pair(range));
    }
    json["ranks"].push_back({{"rank", rank}, {"held", held}});
  }
  return json;
}

ShardMap shard_map_from(const Json& json) {
  ShardMap shard_map{range_from_pair(json.at("samples")), json.at("shape").get<Shape>()};
  shard_map.scale = json.value("scale", 1.0);
  shard_map.placement.sample_axis = optional_at<int>(json, "sample_axis");
  json.at("later_terms").get_to(shard_map.later_terms);
  for (const Json& padded : json.at("padded")) {
    PaddedAxis& axis = shard_map.placement.padded.emplace_back(PaddedAxis{padded.at("axis").get<int>()});
    for (const Json& each : padded.at("segments")) {
      axis.segments.push_back({each.at("extent").get<int64_t>(), each.at("trimmed").get<int64_t>(),
                               each.at("lengths").get<Shape>(), each.at("pads_first").get<bool>()});
    }
  }
  for (const Json& each : json.at("ranks")) {
    RankRegion& holder = shard_map.holders.emplace_back(RankRegion{each.at("rank").get<int>()});
    for (const Json& axis : each.at("held"))
      std::ranges::transform(axis, std::back_inserter(holder.region.emplace_back()), range_from_pair);
  }
  return shard_map;
}

}  // namespace

ShardMap ShardMap::of(const TapPiece& piece, const Assembly& assembly, std::vector<int> later_terms) {
  ShardMap shard_map{piece.samples,
                     assembly.versions.front().whole.shape(),
                     {.sample_axis = piece.placement.sample_axis, .padded = piece.placement.padded},
                     {},
                     std::move(later_terms)};
  for (const Version& version : assembly.versions) {
    for (const auto& [rank, region] : version.holders) {
      const auto place = std::ranges::lower_bound(shard_map.holders, rank, {}, &RankRegion::rank);
      if (place == shard_map.holders.end() || place->rank != rank)
        shard_map.holders.insert(place, {rank, region});
    }
  }
  return shard_map;
}

void ShardMapTable::add(const std::string& tap, const ShardMap& shard_map) {
  // Search from the end, where the current forward's entries are.
  size_t end = distinct_.size();
  while (end > 0 && distinct_[end - 1] != shard_map) --end;
  const bool is_new = end == 0;
  by_tap_[tap].push_back(is_new ? distinct_.size() : end - 1);
  if (is_new) distinct_.push_back(shard_map);
}

const ShardMap* ShardMapTable::find(const std::string& tap, int64_t sample) const {
  const auto found = by_tap_.find(tap);
  if (found == by_tap_.end()) return nullptr;
  for (const size_t index : found->second) {
    if (distinct_[index].samples.contains(sample)) return &distinct_[index];
  }
  return nullptr;
}

Json ShardMapTable::to_json() const {
  Json json = Json::array();
  for (const ShardMap& shard_map : distinct_) json.push_back(shard_map_json(shard_map));
  for (const auto& [tap, indices] : by_tap_) {
    for (const size_t index : indices) json[index]["taps"].push_back(tap);
  }
  return json;
}

ShardMapTable ShardMapTable::from_json(const Json& json) {
  ShardMapTable table;
  for (const Json& each : json) {
    for (const Json& tap : each.at("taps"))
      table.by_tap_[tap.get<std::string>()].push_back(table.distinct_.size());
    table.distinct_.push_back(shard_map_from(each));
  }
  return table;
}

}  // namespace lockstep
