#include "stress/dependent_inputs.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "inputs/tensor_maker.h"

namespace lockstep {
namespace {

int64_t size_under(const std::vector<Dim>& dims, const Dim& term) {
  const auto found = std::ranges::find(dims, term.name, &Dim::name);
  return found == dims.end() ? term.size : found->size;
}

int64_t sum_under(const std::vector<Dim>& dims, std::span<const Dim> terms) {
  int64_t total = 0;
  for (const Dim& term : terms) total += size_under(dims, term);
  return total;
}

// Returns a grid of `count` cells that is as square as possible. Axes of size 1 stay 1 if any other axis can
// change.
Shape resized_grid(Shape grid, int64_t count) {
  if (element_count(grid) == count) return grid;
  if (element_count(grid) == 1) grid.back() = 2;
  auto left = std::ranges::count_if(grid, [](int64_t extent) { return extent > 1; });
  for (int64_t& extent : grid) {
    if (extent == 1) continue;
    extent = std::llround(std::pow(static_cast<double>(count), 1 / static_cast<double>(left--)));
    while (count % extent != 0) --extent;
    count /= extent;
  }
  return grid;
}

// Finds a sum such as text+audio+video in which `dim` starts at `start`, and returns its new start under
// `dims`.
std::optional<int64_t> packed_start(const Preset& preset, const Dim& dim, int64_t start,
                                    const std::vector<Dim>& dims) {
  for (const InputSpec* input : tensor_inputs(preset.inputs)) {
    for (const Extent& extent : std::get<TensorSpec>(input->kind).shape.value_or(std::vector<Extent>())) {
      const auto term = std::ranges::find(extent.terms, dim.name, &Dim::name);
      const std::span before(extent.terms.begin(), term);
      if (term != extent.terms.end() && sum_under({}, before) == start) return sum_under(dims, before);
    }
  }
  return std::nullopt;
}

bool is_consecutive(std::span<const Json> values) {
  const auto is_gap = [](const Json& a, const Json& b) { return b.get<int64_t>() != a.get<int64_t>() + 1; };
  return std::ranges::all_of(values, &Json::is_number_integer) &&
         std::ranges::adjacent_find(values, is_gap) == values.end();
}

std::optional<Json> adapt_values(std::span<const Json> values, const Extent& axis, const Preset& preset,
                                 const std::vector<Dim>& dims) {
  Json adapted = Json::array();
  for (const Dim& term : axis.terms) {
    const std::span<const Json> own = values.first(term.size);
    values = values.subspan(term.size);
    const bool may_be_rows = axis.terms.size() == 1 && is_consecutive(own);
    const auto start = may_be_rows ? packed_start(preset, term, own[0].get<int64_t>(), dims) : std::nullopt;
    if (!start && std::ranges::count(own, own[0]) != term.size) return std::nullopt;
    for (int64_t i = 0; i < size_under(dims, term); ++i) adapted.push_back(start ? Json(*start + i) : own[0]);
  }
  return adapted;
}

bool fills_any_size(const Generator& generator) {
  return !std::holds_alternative<generator::Grid>(generator.source) &&
         !std::holds_alternative<generator::Values>(generator.source) &&
         !std::holds_alternative<generator::File>(generator.source);
}

std::optional<Json> adapt_tensor(const TensorSpec& tensor, const Preset& preset,
                                 const std::vector<Dim>& dims) {
  if (!tensor.shape || std::ranges::all_of(tensor.generators, fills_any_size)) return Json::object();
  std::vector<Extent> axes = *tensor.shape;
  std::erase_if(axes, [](const Extent& extent) { return extent.is_batch; });
  const auto changes = [&](const Extent& extent) {
    return std::ranges::any_of(extent.terms,
                               [&](const Dim& term) { return size_under(dims, term) != term.size; });
  };
  const auto& source = tensor.generators.front().source;
  const bool has_one_generator = tensor.generators.size() == 1;
  // Row indices also shift when an earlier dim changes.
  if (const auto* values = std::get_if<generator::Values>(&source);
      values != nullptr && has_one_generator && axes.size() == 1) {
    if (const auto adapted = adapt_values(values->flat, axes[0], preset, dims))
      return *adapted == Json(values->flat) ? Json::object() : Json{{"values", *adapted}};
  }
  if (std::ranges::none_of(axes, changes)) return Json::object();
  const auto* grid = std::get_if<generator::Grid>(&source);
  if (grid == nullptr || !has_one_generator || changes(axes.back())) return std::nullopt;
  int64_t cells = 1;
  for (const Extent& extent : std::span(axes).first(axes.size() - 1)) cells *= sum_under(dims, extent.terms);
  return Json{{"grid", resized_grid(grid->extents, cells)}};
}

// Each sample must have one grid: [[frames, rows, columns]].
std::optional<Json> adapt_image_shapes(std::vector<Json> samples, const Dim& dim, int64_t size) {
  for (Json& grids : samples) {
    if (!grids.is_array() || grids.size() != 1 || !grids[0].is_array() ||
        !std::all_of(
            grids[0].begin(), grids[0].end(),
            [](const Json& each) { return each.is_number_integer() && each > 0 && each < (1 << 20); }) ||
        grids[0].size() != 3 || element_count(grids[0].get<Shape>()) != dim.size) {
      return std::nullopt;
    }
    grids[0] = resized_grid(grids[0].get<Shape>(), size);
  }
  return Json{{"per_sample", samples}};
}

}  // namespace

bool uses_dim(const InputSpec& input, const std::string& dim) {
  if (const auto* list = std::get_if<ListSpec>(&input.kind))
    return std::ranges::any_of(list->items, [&](const InputSpec& item) { return uses_dim(item, dim); });
  const auto* tensor = std::get_if<TensorSpec>(&input.kind);
  return tensor != nullptr && tensor->shape && std::ranges::any_of(*tensor->shape, [&](const Extent& extent) {
           return std::ranges::count(extent.terms, dim, &Dim::name) > 0;
         });
}

const Dim* dim_of_image_shapes(const InputSpec& input, const Preset& preset) {
  const auto image = std::ranges::find(preset.inputs, "hidden_states", &InputSpec::name);
  if (input.name != "img_shapes" || image == preset.inputs.end()) return nullptr;
  const auto* tensor = std::get_if<TensorSpec>(&image->kind);
  if (tensor == nullptr || !tensor->shape || tensor->shape->size() != 3) return nullptr;
  const std::vector<Dim>& terms = (*tensor->shape)[1].terms;
  return terms.size() == 1 ? terms.data() : nullptr;
}

std::optional<Json> adapt_to_dims(const InputSpec& input, const Preset& preset,
                                  const std::vector<Dim>& dims) {
  if (const auto* tensor = std::get_if<TensorSpec>(&input.kind)) return adapt_tensor(*tensor, preset, dims);
  if (const auto* list = std::get_if<ListSpec>(&input.kind)) {
    const auto stays = [&](const InputSpec& item) {
      return adapt_to_dims(item, preset, dims).value_or(Json()) == Json::object();
    };
    return std::ranges::all_of(list->items, stays) ? std::optional<Json>(Json::object()) : std::nullopt;
  }
  const Dim* image = dim_of_image_shapes(input, preset);
  if (image == nullptr || size_under(dims, *image) == image->size) return Json::object();
  const auto* samples = std::get_if<PerSampleSpec>(&input.kind);
  if (samples == nullptr) return std::nullopt;
  return adapt_image_shapes(samples->values, *image, size_under(dims, *image));
}

}  // namespace lockstep
