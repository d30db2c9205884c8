#include "report/picture_shards.h"

#include <algorithm>
#include <map>

namespace lockstep {
namespace {

// How many frames a token may cover.
constexpr std::array<int64_t, 5> kFrameStrides{1, 2, 4, 6, 8};

// The grid's frame that has a frame of the picture, or nothing if the counts do not fit. A causal VAE gives
// the first frame a latent frame of its own.
std::optional<int64_t> grid_frame_of(int64_t frame, int64_t frames, int64_t grid_frames) {
  for (const int64_t stride : kFrameStrides) {
    if (frames == grid_frames * stride) return frame / stride;
    if (frames == 1 + ((grid_frames - 1) * stride)) return (frame + stride - 1) / stride;
  }
  return std::nullopt;
}

std::vector<GridSize> grids_of(int64_t tokens, GridSize picture, const std::vector<Shape>& tap_shapes) {
  const auto [frames, rows, columns] = picture;
  std::vector<GridSize> grids;
  for (int64_t side = 1; rows % side == 0 && columns % side == 0; side *= 2) {
    const int64_t per_frame = (rows / side) * (columns / side);
    if (tokens % per_frame == 0 && grid_frame_of(0, frames, tokens / per_frame))
      grids.push_back({tokens / per_frame, rows / side, columns / side});
  }
  std::vector<GridSize> seen = grids;
  std::erase_if(seen, [&](const GridSize& grid) {
    return std::ranges::none_of(tap_shapes, [&](const Shape& shape) {
      return shape.size() == 5 && std::equal(grid.begin(), grid.end(), shape.begin() + 2);
    });
  });
  return seen.size() == 1 ? seen : grids;
}

// Text is padded, and a sequence of several sections is no grid.
bool has_only_real_tokens(const ShardMap& tap) {
  return std::ranges::none_of(tap.placement.padded, [](const PaddedAxis& each) {
    return each.segments.size() > 1 || std::ranges::any_of(each.segments, [](const Segment& segment) {
             return segment.trimmed > 0 ||
                    std::ranges::any_of(segment.lengths, [&](int64_t real) { return real < segment.extent; });
           });
  });
}

// Calls `add` for each run of the positions below `count` at which `differs` holds.
template <typename Differs, typename Add>
void for_each_run(int64_t count, const Differs& differs, const Add& add) {
  for (int64_t begin = 0; begin < count; ++begin) {
    int64_t end = begin;
    while (end < count && differs(end)) ++end;
    if (end > begin) add(begin, end);
    begin = end;
  }
}

}  // namespace

std::vector<PictureShards::Holder> PictureShards::holders_of(const ShardMap& tap,
                                                             const std::vector<std::optional<int>>& axes) {
  std::vector<Holder> holders;
  int64_t held = 0;
  for (const auto& [rank, whole] : tap.holders) {
    Region region;
    int64_t cells = 1;
    for (const std::optional<int>& axis : axes)
      cells *= total_size(region.emplace_back(axis ? whole.at(*axis) : std::vector<Range>{{0, 1}}));
    const auto same = std::ranges::find(holders, region, &Holder::region);
    if (same != holders.end()) {
      same->ranks.push_back(rank);
    } else {
      holders.push_back({{rank}, std::move(region)});
      held += cells;
    }
  }
  int64_t all = 1;
  for (const std::optional<int>& axis : axes) all *= axis ? tap.shape.at(*axis) : 1;
  return holders.size() > 1 && held == all ? holders : std::vector<Holder>();
}

std::optional<PictureShards> PictureShards::of_output(const ShardMap& output, const PictureFormat& format) {
  if (std::ssize(output.shape) <= format.columns() || !has_only_real_tokens(output)) return std::nullopt;
  std::vector<Holder> holders = holders_of(output, {format.frames, format.rows, format.columns()});
  if (holders.empty()) return std::nullopt;
  const GridSize size{format.frames ? output.shape[*format.frames] : 1, output.shape[format.rows],
                      output.shape[format.columns()]};
  return PictureShards(size, size, std::move(holders));
}

std::optional<PictureShards> PictureShards::of_tokens(const std::vector<const ShardMap*>& taps,
                                                      const std::vector<Shape>& tap_shapes,
                                                      GridSize picture) {
  // By number of tokens: the distinct ways in which they are split.
  std::map<int64_t, std::vector<std::vector<Holder>>, std::greater<>> splits;
  for (const ShardMap* tap : taps) {
    if (tap->shape.size() != 3 || tap->placement.sample_axis.value_or(0) != 0 || !has_only_real_tokens(*tap))
      continue;
    std::vector<Holder> holders = holders_of(*tap, {1});
    if (holders.empty()) continue;
    std::vector<std::vector<Holder>>& known = splits[tap->shape[1]];
    if (std::ranges::find(known, holders) == known.end()) known.push_back(std::move(holders));
  }
  for (const auto& [tokens, ways] : splits) {
    // Text may be joined to the picture's tokens. A much shorter axis is that text, even if it fits.
    if (2 * tokens < splits.begin()->first) break;
    const std::vector<GridSize> grids = grids_of(tokens, picture, tap_shapes);
    if (grids.empty()) continue;
    if (grids.size() > 1 || ways.size() > 1) break;
    return PictureShards(picture, grids.front(), ways.front());
  }
  return std::nullopt;
}

std::vector<int> PictureShards::owners(int64_t grid_frame) const {
  const int64_t columns = grid_[2];
  std::vector<int> owners(grid_[1] * columns);
  for (int index = 0; index < std::ssize(holders_); ++index) {
    const auto fill = [&](Range cells) {
      for (int64_t i = std::max<int64_t>(cells.begin, 0); i < std::min(cells.end, std::ssize(owners)); ++i)
        owners[i] = index;
    };
    const Region& region = holders_[index].region;
    if (region.size() == 1) {
      for (const Range& tokens : region[0]) fill(tokens.shifted(-grid_frame * std::ssize(owners)));
    } else if (std::ranges::any_of(region[0], [&](Range frames) { return frames.contains(grid_frame); })) {
      for (const Range& rows : region[1]) {
        for (int64_t row = rows.begin; row < rows.end; ++row)
          for (const Range& each : region[2]) fill(each.shifted(row * columns));
      }
    }
  }
  return owners;
}

FrameShards PictureShards::in_frame(int64_t frame) const {
  const int64_t rows = grid_[1];
  const int64_t columns = grid_[2];
  const int64_t side = picture_[1] / rows;
  const std::vector<int> cells = owners(grid_frame_of(frame, picture_[0], grid_[0]).value_or(0));
  const auto at = [&](int64_t row, int64_t column) { return cells[(row * columns) + column]; };
  FrameShards shards;
  for (int64_t row = 1; row < rows; ++row) {
    for_each_run(
        columns, [&](int64_t column) { return at(row, column) != at(row - 1, column); },
        [&](int64_t from, int64_t to) {
          shards.edges.push_back({from * side, row * side, to * side, row * side});
        });
  }
  for (int64_t column = 1; column < columns; ++column) {
    for_each_run(
        rows, [&](int64_t row) { return at(row, column) != at(row, column - 1); },
        [&](int64_t from, int64_t to) {
          shards.edges.push_back({column * side, from * side, column * side, to * side});
        });
  }
  for (int64_t i = 0; i < std::ssize(cells); ++i) {
    if ((i == 0 || cells[i] != cells[i - 1]) && (i < columns || cells[i] != cells[i - columns]))
      shards.labels.push_back({i % columns * side, i / columns * side, holders_[cells[i]].ranks});
  }
  return shards;
}

}  // namespace lockstep
