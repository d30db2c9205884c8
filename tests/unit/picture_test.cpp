#include <gtest/gtest.h>

#include "report/picture_shards.h"

namespace lockstep {
namespace {

using Edges = std::vector<std::array<int64_t, 4>>;

// "FHWC" for the axes of the picture that such a tensor is, with a "~" in front for latents, or "".
std::string picture_axes(const Shape& shape, double min, double max, const std::string& name = "output",
                         bool is_from_loop = false, double mean = 0.5) {
  const Summary values{.sum = mean * static_cast<double>(element_count(shape)), .min = min, .max = max};
  const std::optional<PictureFormat> format = picture_format(shape, values, name, is_from_loop);
  if (!format) return "";
  std::string axes(shape.size(), 'B');
  if (format->frames) axes[*format->frames] = 'F';
  if (format->channels) axes[*format->channels] = 'C';
  axes.replace(format->rows, 2, "HW");
  return (format->is_latent ? "~" : "") + axes;
}

TEST(PictureFormat, KnowsTheLayoutsOfImagesAndVideos) {
  EXPECT_EQ(picture_axes({32, 48, 3}, 0, 255), "HWC");
  EXPECT_EQ(picture_axes({32, 48}, 0, 255), "HW");
  EXPECT_EQ(picture_axes({1, 32, 48, 3}, 0, 1), "BHWC");
  EXPECT_EQ(picture_axes({2, 3, 32, 48}, -1.1, 1.2), "BCHW");
  EXPECT_EQ(picture_axes({1, 1, 32, 48}, 0, 1), "BCHW");
  EXPECT_EQ(picture_axes({1, 81, 32, 48, 3}, 0, 1), "BFHWC");
  EXPECT_EQ(picture_axes({1, 3, 81, 32, 48}, -1, 1), "BCFHW");
  EXPECT_EQ(picture_axes({1, 3, 1, 32, 48}, 0, 1), "BCFHW");
  EXPECT_EQ(picture_axes({1, 81, 3, 32, 48}, 0, 1), "BFCHW");
  EXPECT_EQ(picture_axes({1, 3, 3, 32, 48}, 0, 1), "BFCHW");
  EXPECT_EQ(picture_axes({1, 3, 3, 32, 48}, -1, 1), "BCFHW");
}

TEST(PictureFormat, ShowsLatentsOnlyIfSomethingSuggestsThem) {
  EXPECT_EQ(picture_axes({1, 4, 64, 64}, -4, 4), "");
  EXPECT_EQ(picture_axes({1, 4, 64, 64}, -4, 4, "output", true), "~BCHW");
  EXPECT_EQ(picture_axes({1, 4, 64, 64}, -4, 4, "output[0]sample"), "~BCHW");
  EXPECT_EQ(picture_axes({1, 16, 3, 60, 104}, -4, 4), "~BCFHW");
}

TEST(PictureFormat, RejectsLogitsTokensAndAttention) {
  EXPECT_EQ(picture_axes({1, 128, 32000}, -1, 1, "output", true), "");
  EXPECT_EQ(picture_axes({1, 128, 3}, 0, 1, "output", true), "");
  EXPECT_EQ(picture_axes({1, 128}, 0, 200, "output", true), "");
  EXPECT_EQ(picture_axes({1, 3, 64, 64}, -9, 9), "");
  EXPECT_EQ(picture_axes({1, 3, 64, 64}, -1, 1, "output[0]logits", true), "");
  EXPECT_EQ(picture_axes({1, 3, 64, 64}, 0, 1, "output[1]", true, 1.0 / 64), "");
  EXPECT_EQ(picture_axes({1, 8, 64, 64}, -4, 4, "output[past_key_values.0.0]", true), "");
}

// A tap whose `axis` is split evenly and in order.
ShardMap evenly_split(const Shape& shape, int axis, int ranks) {
  ShardMap map{{0, 1}, shape, {.sample_axis = 0}};
  for (int rank = 0; rank < ranks; ++rank) {
    map.holders.push_back({rank, whole_region(shape)});
    map.holders.back().region[axis] = {{shape[axis] * rank / ranks, shape[axis] * (rank + 1) / ranks}};
  }
  return map;
}

TEST(PictureShards, FollowsACausalVideoAtItsRealSize) {
  // Wan: 81 frames of 480 x 832 are 21 x 30 x 52 tokens. Half of them end in the middle of latent frame 10.
  const ShardMap tokens = evenly_split({1, 32760, 1536}, 1, 2);
  const PictureShards shards = PictureShards::of_tokens({&tokens}, {}, {81, 480, 832}).value();
  for (int64_t frame = 0; frame < 81; ++frame) {
    const FrameShards found = shards.in_frame(frame);
    EXPECT_EQ(found.edges, (frame >= 37 && frame <= 40 ? Edges{{0, 240, 832, 240}} : Edges{})) << frame;
    EXPECT_EQ(found.labels.front().ranks, std::vector{frame <= 40 ? 0 : 1}) << frame;
  }
}

TEST(PictureShards, TakesTheImageTokensAndNotTheTextOrTheChannels) {
  const ShardMap text = evenly_split({1, 256, 3072}, 1, 2);
  const ShardMap joint = evenly_split({1, 4352, 3072}, 1, 2);
  const ShardMap channels = evenly_split({1, 4096, 4096}, 2, 2);
  const ShardMap image = evenly_split({1, 4096, 3072}, 1, 2);
  EXPECT_EQ(PictureShards::of_tokens({&text, &joint, &channels, &image}, {}, {1, 1024, 1024}).value().grid(),
            (GridSize{1, 64, 64}));
  EXPECT_FALSE(PictureShards::of_tokens({&text, &joint, &channels}, {}, {1, 1024, 1024}));
}

TEST(PictureShards, DrawsNothingInDoubt) {
  // 16 frames of 4 x 4 tokens, or 4 frames of 8 x 8.
  const ShardMap tokens = evenly_split({1, 256, 8}, 1, 2);
  EXPECT_FALSE(PictureShards::of_tokens({&tokens}, {}, {16, 32, 32}));
  EXPECT_EQ(PictureShards::of_tokens({&tokens}, {{1, 8, 4, 8, 8}}, {16, 32, 32}).value().grid(),
            (GridSize{4, 8, 8}));
  const ShardMap other = evenly_split({1, 256, 8}, 1, 4);
  EXPECT_FALSE(PictureShards::of_tokens({&tokens, &other}, {}, {1, 32, 32}));
}

TEST(PictureShards, UsesTheShardsOfTheOutputItself) {
  const PictureFormat format{.items = 0, .channels = 1, .rows = 2};
  EXPECT_EQ(PictureShards::of_output(evenly_split({1, 3, 8, 12}, 3, 3), format).value().in_frame(0).edges,
            (Edges{{4, 0, 4, 8}, {8, 0, 8, 8}}));
  EXPECT_FALSE(PictureShards::of_output(evenly_split({1, 3, 8, 12}, 1, 3), format));
}

}  // namespace
}  // namespace lockstep
