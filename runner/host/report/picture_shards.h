#pragma once

// Finds where in a picture the ranks' shards lie.

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "compare/shard_map.h"
#include "report/picture_format.h"

namespace lockstep {

// Frames, rows and columns.
using GridSize = std::array<int64_t, 3>;

// One frame's shards, in pixels.
struct FrameShards {
  struct Label {
    int64_t x = 0;
    int64_t y = 0;
    std::vector<int> ranks;
  };

  // Horizontal and vertical lines, each from (x, y) to (x, y).
  std::vector<std::array<int64_t, 4>> edges;
  // At the top left corner of each region.
  std::vector<Label> labels;
};

// Which ranks hold each cell of a grid that covers the picture. A cell is a token or a pixel.
class PictureShards {
 public:
  // From the shards of the picture itself. Returns nothing unless they split its frames, rows or columns.
  static std::optional<PictureShards> of_output(const ShardMap& output, const PictureFormat& format);

  // From the longest token axis that is split in a tap of shape [batch, tokens, channels] and fits the
  // picture. It assumes that tokens are square patches in the order of frame, row and column. If several
  // grids fit, one of `tap_shapes` must end with the right one. Returns nothing where that is in doubt.
  static std::optional<PictureShards> of_tokens(const std::vector<const ShardMap*>& taps,
                                                const std::vector<Shape>& tap_shapes, GridSize picture);

  const GridSize& grid() const { return grid_; }
  FrameShards in_frame(int64_t frame) const;

 private:
  struct Holder {
    std::vector<int> ranks;
    // The frames, rows and columns that they hold, or else the tokens alone.
    Region region;

    bool operator==(const Holder&) const = default;
  };

  PictureShards(GridSize picture, GridSize grid, std::vector<Holder> holders)
      : picture_(picture), grid_(grid), holders_(std::move(holders)) {}

  // Groups the ranks by what they hold of `axes`. Empty unless the groups split those axes among them.
  static std::vector<Holder> holders_of(const ShardMap& tap, const std::vector<std::optional<int>>& axes);
  // For each cell of one frame of the grid, an index into `holders_`.
  std::vector<int> owners(int64_t grid_frame) const;

  GridSize picture_;
  GridSize grid_;
  std::vector<Holder> holders_;
};

}  // namespace lockstep
