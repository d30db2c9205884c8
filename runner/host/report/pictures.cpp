#include "report/pictures.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <regex>
#include <set>
#include <tuple>

#include "compare/array_math.h"
#include "compare/stored_taps.h"
#include "core/format.h"
#include "explain/tap_grid.h"
#include "report/picture_shards.h"
#include "report/preview.h"

namespace lockstep {
namespace {

constexpr int64_t kImageSide = 256;
constexpr int64_t kFrameSide = 208;
// Striped shards would cover the picture with lines.
constexpr size_t kMostEdges = 128;

// One sample of an output: a tensor, or a list of PIL images, each of which is a tap.
struct PictureOutput {
  std::string name;
  PictureFormat format;
  std::vector<const TapRow*> parts;
  // The index of the frame with the largest difference.
  int64_t worst_frame = 0;
  int64_t frame_count = 1;
  // False if its frames are separate images.
  bool is_video = false;

  bool is_list() const { return parts.size() > 1; }
  const TapRow& row_of(int64_t frame) const { return *parts[is_list() ? frame : 0]; }
  const Shape& shape() const { return parts.front()->reference_shape.value(); }
};

// A NaN on one side is worse than any difference.
auto error_order(const TapRow& row, double error) {
  return std::tuple(row.figures.new_not_finite > 0, std::fmax(error, 0),
                    std::fmax(row.figures.mean_difference, 0));
}

// "output[frames.0.*]" for "output[frames.0.3]".
std::string list_name(const std::string& tap) {
  static const std::regex last_index(R"(\.\d+\]$)");
  return std::regex_replace(tap, last_index, ".*]");
}

void add_frames(const TapRow& chosen, const std::vector<TapRow>& rows, PictureOutput& output) {
  const PictureFormat& format = output.format;
  if (!format.items) {
    const std::string list = list_name(chosen.tap);
    for (const TapRow& row : rows) {
      if (row.sample == chosen.sample && row.reference_shape == chosen.reference_shape &&
          is_output(row.tap) && list_name(row.tap) == list)
        output.parts.push_back(&row);
    }
    const auto size = [](const TapRow* row) { return error_order(*row, row->figures.max_difference); };
    output.worst_frame = std::ranges::max_element(output.parts, {}, size) - output.parts.begin();
    output.frame_count = std::ssize(output.parts);
    output.is_video = output.is_list() && list.find("image") == std::string::npos;
    if (output.is_list()) output.name = list;
    return;
  }
  output.parts = {&chosen};
  const int axis = format.frames.value_or(*format.items);
  if (const std::optional<Shape> worst = worst_position(chosen)) output.worst_frame = worst->at(axis);
  output.frame_count = output.shape()[axis];
  output.is_video = format.frames.has_value();
}

// Chooses the output and the sample with the largest error. Pixels are preferred to latents.
std::optional<PictureOutput> worst_picture(const std::vector<TapRow>& rows, const RunNotes& notes,
                                           bool is_from_loop) {
  std::map<std::string, std::string> keys = notes.keys();
  std::vector<std::pair<const TapRow*, PictureFormat>> pictures;
  for (const TapRow& row : rows) {
    if (!is_output(row.tap) || !is_measured(row) || !row.reference_shape) continue;
    if (const auto format = picture_format(*row.reference_shape, row.figures.reference,
                                           row.tap + keys[row.tap], is_from_loop))
      pictures.emplace_back(&row, *format);
  }
  if (pictures.empty()) return std::nullopt;
  const auto [row, format] = std::ranges::max(pictures, {}, [](const auto& each) {
    return std::tuple(!each.second.is_latent, each.first->state == TapState::diverged,
                      error_order(*each.first, each.first->figures.relative_error));
  });
  PictureOutput output{row->tap, format};
  add_frames(*row, rows, output);
  return output;
}

double element_at(const Array& values, int64_t index) {
  return as_doubles(values.reshaped({values.size()}).take(0, {{index, index + 1}})).as<const double>()[0];
}

// If the ranks' copies of an output differ, this is the one that the row's figures are from.
std::optional<Array> worst_replica(const ActivationReader& file, const ShardMap* shard_map, const TapRow& row,
                                   double expected) {
  std::optional<Array> worst = file.tap(row.sample, row.tap);
  const int64_t index = row.figures.worst_index;
  if (!worst || shard_map == nullptr || index < 0 || index >= worst->size()) return worst;
  const auto error_of = [&](const Array& values) {
    return abs_difference(element_at(values, index), expected);
  };
  const Range samples = shard_map->samples;
  for (const RankRegion& holder : shard_map->holders) {
    const std::optional<Array> piece = file.rank_piece(holder.rank, samples.begin, row.tap);
    if (!piece || piece->shape() != shard_map->shape) continue;
    const Array own =
        SampleView(*piece, shard_map->placement, samples.size(), row.sample - samples.begin).values();
    if (own.shape() == worst->shape() && error_of(own) > error_of(*worst)) worst = own;
  }
  return worst;
}

// Copies the frames out, so that only one video at a time is in memory.
std::vector<Array> frames_of(Array values, const TapRow& row, const PictureFormat& format,
                             const std::vector<int64_t>& frames) {
  if (!format.items) return {values};
  if (format.frames) {
    const int64_t item = worst_position(row).value_or(Shape{0}).front();
    values = values.take(0, {{item, item + 1}});
  }
  std::vector<Array> copies;
  copies.reserve(frames.size());
  for (const int64_t frame : frames)
    copies.push_back(copy_of(values.take(format.frames.value_or(0), {{frame, frame + 1}})));
  return copies;
}

std::string base64(const std::vector<uint8_t>& bytes) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t bit = 0; bit < 8 * bytes.size(); bit += 6) {
    const size_t at = bit / 8;
    const unsigned pair = (bytes[at] * 256U) + (at + 1 < bytes.size() ? bytes[at + 1] : 0U);
    text += kDigits[(pair >> (10 - (bit % 8))) & 63U];
  }
  return text;
}

// 0 for no difference, 1 to 254 up to `largest`, and 255 for one that is not finite.
std::vector<uint8_t> difference_levels(const std::vector<double>& differences, double largest) {
  std::vector<uint8_t> levels;
  levels.reserve(differences.size());
  for (const double each : differences) {
    const double level = each == 0 ? 0 : std::ceil(each / largest * 254);
    levels.push_back(std::isfinite(each) ? static_cast<uint8_t>(level) : 255);
  }
  return levels;
}

Json frame_shards_json(const FrameShards& shards) {
  if (shards.edges.size() > kMostEdges) return {};
  Json labels = Json::array();
  for (const auto& [x, y, ranks] : shards.labels) labels.push_back({x, y, rank_list(ranks)});
  return {{"edges", shards.edges}, {"labels", std::move(labels)}};
}

// The files and figures of one combination.
struct PictureSource {
  ActivationReader variant;
  ActivationReader reference;
  std::vector<TapRow> rows;
  ShardMapTable shard_maps;

  // Returns nothing unless both files have the tensors, and no previews if their dtype is not a picture's.
  std::optional<std::vector<Preview>> previews(PictureOutput& output,
                                               const std::vector<int64_t>& frames) const {
    std::vector<Preview> all;
    for (size_t i = 0; i < frames.size(); i = all.size()) {
      const TapRow& row = output.row_of(frames[i]);
      std::optional<Array> values = reference.tap(row.sample, row.tap);
      if (!values || values->shape() != output.shape()) return std::nullopt;
      if (values->dtype() == DType::uint8) {
        output.format.white = 255;
      } else if (!is_floating(values->dtype()) || is_complex(values->dtype()) || output.shape().size() == 2) {
        return std::vector<Preview>();
      }
      const int64_t index = std::clamp<int64_t>(row.figures.worst_index, 0, values->size() - 1);
      const double at_worst = element_at(*values, index);
      const std::vector<Array> expected = frames_of(*std::exchange(values, {}), row, output.format, frames);
      values = worst_replica(variant, shard_maps.find(row.tap, row.sample), row, at_worst);
      if (!values || values->shape() != output.shape() || is_complex(values->dtype())) return std::nullopt;
      const std::vector<Array> actual = frames_of(*values, row, output.format, frames);
      for (size_t k = 0; k < expected.size(); ++k)
        all.push_back(
            make_preview(expected[k], actual[k], output.format, frames.size() > 1 ? kFrameSide : kImageSide));
    }
    return all;
  }

  std::optional<PictureShards> shards(const PictureOutput& output) const {
    const TapRow& own = output.row_of(output.worst_frame);
    const ShardMap* own_map = shard_maps.find(own.tap, own.sample);
    if (own_map != nullptr && own_map->shape.size() == output.shape().size()) {
      if (auto found = PictureShards::of_output(*own_map, output.format)) return found;
    }
    std::vector<const ShardMap*> maps;
    std::set<Shape> shapes;
    for (const TapRow& row : rows) {
      if (row.sample != own.sample || !row.reference_shape || !is_forward(row.tap)) continue;
      shapes.insert(*row.reference_shape);
      const ShardMap* map = shard_maps.find(row.tap, row.sample);
      if (map != nullptr && std::ranges::count(maps, map) == 0) maps.push_back(map);
    }
    const Shape& shape = output.shape();
    return PictureShards::of_tokens(maps, {shapes.begin(), shapes.end()},
                                    {output.is_video ? output.frame_count : 1, shape[output.format.rows],
                                     shape[output.format.columns()]});
  }
};

// The first, the middle, the last and the worst.
std::vector<int64_t> frames_to_show(const PictureOutput& output) {
  const std::set<int64_t> frames{0, output.frame_count / 2, output.frame_count - 1, output.worst_frame};
  return {frames.begin(), frames.end()};
}

Json pictures_json(const PictureOutput& output, const std::vector<Preview>& previews,
                   const std::optional<PictureShards>& shards, TextPool& pool, PictureBudget& budget) {
  double largest = 0;
  for (const Preview& preview : previews) {
    for (const double each : preview.difference)
      largest = std::isfinite(each) ? std::max(largest, each) : largest;
  }
  // Combinations share their reference, and the pool stores it once.
  const auto stored = [&](const std::vector<uint8_t>& bytes) {
    const std::string text = base64(bytes);
    const size_t count = pool.texts().size();
    const size_t index = pool.intern(text);
    if (index == count) budget.bytes -= std::ssize(text);
    return index;
  };
  Json frames = Json::array();
  for (const int64_t frame : frames_to_show(output)) {
    const Preview& preview = previews.at(frames.size());
    frames.push_back(
        {{"index", frame},
         {"reference", stored(preview.reference)},
         {"variant", stored(preview.variant)},
         {"difference", stored(difference_levels(preview.difference, largest))},
         {"shards", shards ? frame_shards_json(shards->in_frame(output.is_video ? frame : 0)) : Json()}});
  }
  const PictureFormat& format = output.format;
  const Shape& shape = output.shape();
  return {{"tap", output.name},
          {"sample", output.parts.front()->sample},
          {"isVideo", output.is_video},
          {"isLatent", format.is_latent},
          {"frameCount", output.frame_count},
          {"worstFrame", output.worst_frame},
          {"rows", shape[format.rows]},
          {"columns", shape[format.columns()]},
          {"channels", format.channels ? shape[*format.channels] : 1},
          {"black", format.black},
          {"white", format.white},
          {"largest", largest},
          {"shrink", previews.front().shrink},
          {"grid", shards ? Json(shards->grid()) : Json()},
          {"frames", std::move(frames)}};
}

}  // namespace

Json PictureReader::read(const CombinationRecord& combination, PictureBudget& budget) {
  Json over_budget{{"absent", "budget"}};
  const std::pair key(combination.case_name, combination.cell.preset);
  if (const auto known = has_pictures_.find(key); known != has_pictures_.end()) {
    if (!known->second) return {};
    if (budget.bytes <= 0) return over_budget;
  }
  const bool twin = combination.verdict.from_twin;
  const std::optional<ComparedFiles> files = find_compared_files(run_folder_, combination, twin);
  if (!files) return {};
  PictureSource source{ActivationReader(files->variant), ActivationReader(files->reference)};
  source.rows = source.variant.figures();
  std::optional<PictureOutput> output =
      worst_picture(source.rows, RunNotes::from_json(source.reference.notes()), !combination.steps.empty());
  if (!output) {
    // An output of the wrong shape is not measured, so it says nothing about the other combinations.
    const auto is_unknown = [](const TapRow& row) { return is_output(row.tap) && !is_measured(row); };
    if (std::ranges::none_of(source.rows, is_unknown)) has_pictures_.try_emplace(key, false);
    return {};
  }

  const std::vector<int64_t> frames = frames_to_show(*output);
  const int64_t elements = element_count(output->shape()) * (output->is_list() ? std::ssize(frames) : 1);
  if (budget.bytes <= 0 || elements > budget.elements) return over_budget;
  source.shard_maps = ShardMapTable::from_json(source.variant.placements());
  const std::optional<std::vector<Preview>> previews = source.previews(*output, frames);
  if (!previews) return {{"absent", "tensors"}};
  has_pictures_[key] = !previews->empty();
  if (previews->empty()) return {};
  budget.elements -= elements;
  Json json = pictures_json(*output, *previews, source.shards(*output), pool_, budget);
  json["twin"] = twin;
  json["againstOneRank"] = combination.verdict.against_one_rank;
  json["hasRanks"] = combination.cell.layout.ranks_per_forward() > 1;
  return json;
}

}  // namespace lockstep
