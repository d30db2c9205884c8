#include "compare/sharded_tap.h"

#include <algorithm>
#include <cstring>

#include "compare/real_view.h"

namespace lockstep {
namespace {

// The real positions of one sample on one axis of the whole tap, which `own` refers to. As in SampleView.
std::optional<std::vector<Interval>> real_positions(const TapPiece& piece, const Shape& whole, int axis,
                                                    int64_t index, int64_t& stored_size) {
  const Placement& placement = piece.placement;
  const Range own = placement.sample_axis == axis ? split_range(whole[axis], piece.samples.size(), index)
                                                  : Range{0, whole[axis]};
  const auto padded = std::ranges::find(placement.padded, axis, &PaddedAxis::axis);
  std::vector<Interval> positions;
  Interval next{.own = own.begin};
  for (const Segment& segment :
       padded == placement.padded.end() ? std::vector{Segment{own.size()}} : padded->segments) {
    const int64_t length = segment.lengths.empty() ? segment.extent : segment.lengths.at(index);
    if (length > segment.extent) return std::nullopt;
    const int64_t size = segment.extent + segment.trimmed;
    positions.push_back({next.index, length, next.stored + segment.real_end(length, size).begin,
                         next.own + segment.real_end(length, segment.extent).begin});
    next = {next.index + length, 0, next.stored + size, next.own + segment.extent};
  }
  stored_size = next.stored;
  return positions;
}

// Those of `positions` that a piece of the `held` ranges has, with `own` referring to that piece.
std::vector<Interval> held_positions(const std::vector<Interval>& positions, const std::vector<Range>& held) {
  std::vector<Interval> found;
  int64_t start = 0;
  for (const Range& range : held) {
    for (const Interval& each : positions) {
      Interval both = each.within(range.shifted(each.index - each.own));
      both.own += start - range.begin;
      if (both.size > 0) found.push_back(both);
    }
    start += range.size();
  }
  std::ranges::sort(found, {}, &Interval::index);
  return found;
}

// Lists the elements of a shard as flat intervals, as few as possible.
class FlatIntervals {
 public:
  FlatIntervals(const SampleShards& where, const SampleShard& shard, const Shape& own, int64_t reals)
      : axes_(shard.axes), strides_(axes_.size()) {
    Interval stride{reals, 0, reals, reals};
    bool is_whole = true;
    for (size_t axis = axes_.size(); axis-- > 0;) {
      strides_[axis] = stride;
      if (is_whole) last_ = axis;
      const int64_t size = own[axis];
      is_whole = is_whole && axes_[axis].size() == 1 && axes_[axis][0].size == size &&
                 where.measured[axis] == size && where.stored[axis] == size;
      stride = {stride.index * where.measured[axis], 0, stride.stored * where.stored[axis],
                stride.own * size};
    }
  }

  std::vector<Interval> list() && {
    add(0, {});
    return std::move(intervals_);
  }

 private:
  void add(size_t axis, Interval outer) {
    const Interval& stride = strides_[axis];
    for (const Interval& each : axes_[axis]) {
      for (int64_t i = 0; i < (axis == last_ ? 1 : each.size); ++i) {
        const Interval at{outer.index + ((each.index + i) * stride.index), each.size * stride.index,
                          outer.stored + ((each.stored + i) * stride.stored),
                          outer.own + ((each.own + i) * stride.own)};
        axis == last_ ? intervals_.push_back(at) : add(axis + 1, at);
      }
    }
  }

  const std::vector<std::vector<Interval>>& axes_;
  // For each axis: its strides in the three tensors.
  std::vector<Interval> strides_;
  // All axes after this one are whole.
  size_t last_ = 0;
  std::vector<Interval> intervals_;
};

// One replica's share of the elements, in whole rows if they have those.
std::vector<Interval> share_of(const std::vector<Interval>& all, const SampleShard& shard, int64_t row) {
  int64_t total = 0;
  for (const Interval& each : all) total += each.size;
  const Range rows = split_range((total + row - 1) / row, shard.replicas, shard.replica);
  std::vector<Interval> own;
  int64_t before = 0;
  for (const Interval& each : all) {
    const Interval part = each.within(Range{rows.begin * row, rows.end * row}.shifted(each.index - before));
    if (part.size > 0) own.push_back(part);
    before += each.size;
  }
  return own;
}

}  // namespace

int64_t SampleShards::stored_index(int64_t index) const {
  int64_t found = 0;
  int64_t stride = 1;
  for (size_t axis = measured.size(); axis-- > 0; index /= measured[axis], stride *= stored[axis]) {
    const Range position = Range{0, 1}.shifted(index % measured[axis]);
    int64_t place = 0;
    for (const SampleShard& shard : shards) {
      for (const Interval& each : shard.axes[axis]) {
        if (const Interval one = each.within(position); one.size > 0) place = one.stored;
      }
    }
    found += place * stride;
  }
  return found;
}

std::optional<SampleShards> shards_of_sample(const TapPiece& piece, const Version& outline, int64_t sample) {
  const Shape& whole = outline.whole.shape();
  SampleShards where;
  for (auto holder = outline.holders.begin(); holder != outline.holders.end(); ++holder) {
    const auto replicas_before = [&](auto end) {
      return static_cast<int>(
          std::ranges::count(outline.holders.begin(), end, holder->region, &RankRegion::region));
    };
    where.shards.push_back(
        {holder->rank, {}, replicas_before(holder), replicas_before(outline.holders.end())});
  }
  for (int axis = 0; axis < std::ssize(whole); ++axis) {
    const auto positions =
        real_positions(piece, whole, axis, sample - piece.samples.begin, where.stored.emplace_back());
    if (!positions) return std::nullopt;
    where.measured.push_back(positions->back().end());
    for (size_t i = 0; i < where.shards.size(); ++i)
      where.shards[i].axes.push_back(held_positions(*positions, outline.holders[i].region[axis]));
  }
  return where;
}

TensorPart part_of(const SampleShards& where, const SampleShard& shard, const Array& own,
                   const Array& expected, const std::optional<Array>& centre) {
  if (expected.shape() != where.stored || (centre && centre->shape() != where.stored))
    throw ShardUnreadable("a stored tap has another shape on this rank");
  const std::vector<Interval> all = FlatIntervals(where, shard, own.shape(), reals_per_element(own)).list();
  return {where.measured, expected, own, centre,
          share_of(all, shard, std::max<int64_t>(row_length(where.measured, own.dtype()), 1))};
}

bool are_replicas_equal(const ShardedTap& tap, const Version& outline) {
  return std::ranges::all_of(outline.holders, [&](const RankRegion& holder) {
    const int first = std::ranges::find(outline.holders, holder.region, &RankRegion::region)->rank;
    return holder.rank == first || tap.have_same_bytes(holder.rank, first);
  });
}

bool has_varied_rows(const Array& values) {
  constexpr int64_t kPairs = 8;
  const int64_t width = values.shape().empty() ? 1 : values.shape().back();
  const int64_t rows = values.size() / std::max<int64_t>(width, 1);
  const std::span<const std::byte> bytes = values.bytes();
  const size_t length = width * size_of(values.dtype());
  int64_t varied = 0;
  for (int64_t pair = 0; pair < kPairs && rows > 1; ++pair) {
    const std::byte* row = &bytes[pair * (rows - 1) / kPairs * length];
    varied += std::memcmp(row, row + length, length) == 0 ? 0 : 1;
  }
  return 2 * varied > kPairs;
}

}  // namespace lockstep
