#include "gradients/parameter_shards.h"

#include <algorithm>
#include <functional>
#include <map>
#include <ranges>

#include "compare/array_math.h"
#include "core/tap_key.h"

namespace lockstep {

ParameterShards::ParameterShards(const TapPiece& tap, const std::vector<ParameterGroup::Member>& members,
                                 WeightMap map, const Layout& layout)
    : shape_(tap.values.shape()), dtype_(tap.values.dtype()), map_(std::move(map)), layout_(layout) {
  const auto field =
      phase_of(tap.name) == Phase::update ? &ParameterValues::update : &ParameterValues::gradient;
  for (const ParameterGroup::Member& member : members) {
    if (const std::optional<Array>& values = member.values.*field) dtype_ = values->dtype();
  }
  for (size_t i = 0; i < members.size(); ++i) {
    const ParameterValues& values = members[i].values;
    const std::optional<Array>& own = values.*field;
    const std::optional<WeightMap::Part>& part = map_.parts[i];
    if (!part) continue;
    const Array cut = map_.cut(i, own ? own->cast(dtype_) : Array::zeros(dtype_, values.weight.shape()));
    if (cut.size() == 0) continue;
    pieces_.push_back({members[i].rank, {tap.name, tap.samples, {}, cut}});
    holdings_.push_back({part->region, members[i].copy, !own});
  }
}

std::vector<RankPiece> ParameterShards::added_up(const Sum& sum) const {
  const auto key_of = [&](size_t i) {
    int first = pieces_[i].rank;
    for (const std::string& axis : sum.axes)
      first -= layout_.index_along(axis, pieces_[i].rank) * layout_.stride(axis);
    return std::pair(first, sum.over_copies ? 0 : holdings_[i].copy);
  };
  std::map<std::pair<int, int>, std::vector<size_t>> sums;
  for (size_t i = 0; i < pieces_.size(); ++i) sums[key_of(i)].push_back(i);
  std::vector<RankPiece> summed = pieces_;
  for (const auto& [key, terms] : sums) {
    if (terms.size() == 1) continue;
    // The terms may share only some of their elements.
    Array total = as_doubles(Array::zeros(dtype_, map_.shape));
    for (const size_t i : terms) {
      const Array part = as_doubles(pieces_[i].piece.values);
      const Array before = take_region(total, holdings_[i].region);
      std::ranges::transform(part.as<double>(), before.as<double>(), part.as<double>().begin(), std::plus{});
      put(part, holdings_[i].region, total);
    }
    total = total.cast(dtype_);
    for (const size_t i : terms) summed[i].piece.values = take_region(total, holdings_[i].region);
  }
  return summed;
}

// Shards may overlap in part, as fused projections do whose key heads are replicated. So all are written into
// the first version, and each that is overwritten there with other values gets a version of its own.
Assembly ParameterShards::join(const Sum& sum, std::vector<RankPiece>* summed) const {
  const std::vector<RankPiece> pieces = added_up(sum);
  std::vector<size_t> used;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (!sum.skips_blank || !is_all_zero(pieces[i].piece.values)) used.push_back(i);
  }
  Assembly assembly{
      {Version{Array::zeros(dtype_, map_.shape)}}, "", map_.description, !map_.description.empty()};
  std::vector<Version>& versions = assembly.versions;
  for (const size_t i : std::views::reverse(used))
    put(pieces[i].piece.values, holdings_[i].region, versions.front().whole);
  for (const size_t i : used) {
    const Array& values = pieces[i].piece.values;
    const Region& region = holdings_[i].region;
    auto version = std::ranges::find_if(
        versions, [&](const Version& each) { return same_bits(take_region(each.whole, region), values); });
    if (version == versions.end()) {
      version = versions.insert(version, Version{copy_of(versions.front().whole)});
      put(values, region, version->whole);
    }
    version->holders.push_back({pieces[i].rank, map_.shape == shape_ ? region : whole_region(shape_)});
  }
  for (Version& version : versions) version.whole = version.whole.reshaped(shape_);
  if (summed != nullptr) *summed = pieces;
  return assembly;
}

std::vector<int> ParameterShards::ranks_without_values() const {
  std::set<int> ranks;
  for (size_t i = 0; i < pieces_.size(); ++i) {
    if (holdings_[i].is_absent) ranks.insert(pieces_[i].rank);
  }
  return {ranks.begin(), ranks.end()};
}

std::vector<int> ParameterShards::ranks_with_zeros() const {
  std::set<int> ranks;
  for (const auto& [rank, piece] : pieces_) {
    if (is_all_zero(piece.values)) ranks.insert(rank);
  }
  return {ranks.begin(), ranks.end()};
}

bool ParameterShards::has_copies() const {
  return std::ranges::any_of(holdings_, [](const Holding& each) { return each.copy > 0; });
}

}  // namespace lockstep
