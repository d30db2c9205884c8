#include "family/input_reader.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "inputs/tensor_maker.h"

namespace lockstep {
namespace {

constexpr int64_t kPlaceholderExtent = 1;

bool contains(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

bool is_null(const InputSpec& input) {
  const auto* plain = std::get_if<PlainSpec>(&input.kind);
  return plain != nullptr && plain->value.is_null();
}

// "[batch, any, 16] or [any, 16]"
std::string describe(const std::vector<Shape>& shapes) {
  std::vector<std::string> texts;
  for (const Shape& shape : shapes) {
    std::vector<std::string> axes;
    for (const int64_t extent : shape) {
      if (extent >= 0) {
        axes.push_back(std::to_string(extent));
      } else {
        axes.emplace_back(extent == kBatch ? "batch" : "any");
      }
    }
    texts.push_back(fmt::format("[{}]", fmt::join(axes, ", ")));
  }
  return fmt::format("{}", fmt::join(texts, " or "));
}

bool fits(const std::vector<Extent>& given, const Shape& expected) {
  return std::ranges::equal(given, expected, [](const Extent& extent, int64_t wanted) {
    if (extent.is_batch) return wanted == kBatch;
    return wanted == kAny ? extent.size() > 0 : extent.size() == wanted;
  });
}

// Replaces with kAny each extent that a family may have computed from a placeholder. A shape that has a kAny
// introduces a new stream, such as [batch, any, channels], so its other extents come from the config. Any
// other shape, such as a mask's, usually repeats or sums the lengths of earlier inputs.
void ignore_derived_extents(Shape& shape) {
  const bool is_new_stream = std::ranges::count(shape, kAny) > 0;
  for (int64_t& extent : shape) {
    if (extent == kPlaceholderExtent || (extent != kBatch && !is_new_stream)) extent = kAny;
  }
}

// Describes the error in the tensor's dtype. Empty if there is none.
std::string dtype_problem(const TensorSpec& spec, std::optional<DType> dtype, Holds holds) {
  if (holds == Holds::integers && (!dtype || *dtype < DType::uint8 || *dtype > DType::int64)) {
    return fmt::format("must hold integers, not {} values", dtype ? name_of(*dtype) : "floating");
  }
  if (holds == Holds::booleans && dtype != DType::boolean) {
    return fmt::format("must hold booleans, not {} values", dtype ? name_of(*dtype) : "floating");
  }
  if (dtype && is_complex(*dtype)) return "must hold real values, not complex ones";
  if (holds != Holds::activation || !dtype) return "";
  const auto is_file = [](const Generator& source) {
    return std::holds_alternative<generator::File>(source.source);
  };
  if (is_floating(*dtype) && std::ranges::all_of(spec.generators, is_file)) return "";
  if (spec.dtype) return "takes each combination's dtype; remove its `dtype`";
  return fmt::format("must hold floating values, not {}", name_of(*dtype));
}

// The minimum and maximum value over all seeds.
std::pair<int64_t, int64_t> bounds_of(const TensorMaker& maker, const Generator& source, int64_t sample) {
  if (const auto* random = std::get_if<generator::Integers>(&source.source))
    return {random->low, random->high - 1};
  const Array values = maker.make(0, sample, DType::float32).cast(DType::int64);
  if (values.size() == 0) return {0, 0};
  const auto [least, greatest] = std::ranges::minmax(values.as<int64_t>());
  return {least, greatest};
}

bool is_random(const Generator& source) {
  return std::holds_alternative<generator::Normal>(source.source) ||
         std::holds_alternative<generator::Uniform>(source.source) ||
         std::holds_alternative<generator::Integers>(source.source);
}

// For each padded dim of an axis: its end offset, its size and then its lengths.
std::vector<std::vector<int64_t>> padded_ranges(const std::vector<Dim>& dims) {
  std::vector<std::vector<int64_t>> ranges;
  int64_t end = 0;
  for (const Dim& dim : dims) {
    end += dim.size;
    if (std::ranges::all_of(dim.lengths, [&](int64_t length) { return length == dim.size; })) continue;
    std::ranges::copy(dim.lengths, std::back_inserter(ranges.emplace_back(std::vector{end, dim.size})));
  }
  return ranges;
}

// Returns nullopt if the input is or contains a tensor.
std::optional<Json> plain_value(const InputSpec& input, int64_t sample) {
  if (const auto* plain = std::get_if<PlainSpec>(&input.kind)) return std::make_optional(plain->value);
  Json entries = Json::array();
  if (const auto* each = std::get_if<PerSampleSpec>(&input.kind)) {
    entries.push_back(each->values[sample % each->values.size()]);
  } else if (const auto* list = std::get_if<ListSpec>(&input.kind)) {
    for (const InputSpec& item : list->items) {
      const std::optional<Json> entry = plain_value(item, sample);
      if (!entry) return std::nullopt;
      entries.push_back(*entry);
    }
  } else {
    return std::nullopt;
  }
  return std::make_optional(entries);
}

}  // namespace

InputReader::InputReader(const Preset& preset, int64_t samples, bool trims)
    : preset_(preset), samples_(samples), trims_(trims) {}

const InputSpec* InputReader::find(const std::string& name) const {
  const auto found = std::ranges::find(preset_.inputs, name, &InputSpec::name);
  return found == preset_.inputs.end() ? nullptr : &*found;
}

bool InputReader::has(const std::string& name) {
  ignored(name);
  const InputSpec* input = find(name);
  return input != nullptr && !is_null(*input);
}

const InputSpec* InputReader::required(const std::string& name) {
  ignored(name);
  const InputSpec* input = find(name);
  if (input == nullptr && !contains(missing_, name)) missing_.push_back(name);
  return input;
}

std::optional<Shape> InputReader::checked_tensor(const InputSpec& input, std::vector<Shape> shapes,
                                                 Holds holds) {
  if (has_placeholder_extent_) std::ranges::for_each(shapes, ignore_derived_extents);
  const auto reject = [&](const std::string& problem) {
    diagnostics_.add(input.where, fmt::format("input '{}' {}", input.name, problem));
    return std::nullopt;
  };
  const auto* spec = std::get_if<TensorSpec>(&input.kind);
  if (spec == nullptr) return reject("must be a tensor of shape " + describe(shapes));
  try {
    const TensorMaker maker(input.name, *spec);
    if (std::ranges::none_of(shapes, [&](const Shape& shape) { return fits(maker.extents(), shape); })) {
      return reject(fmt::format("has shape {}, and the model takes {}{}", to_string(maker.extents()),
                                describe(shapes),
                                spec->shape ? "" : "; a file has a batch axis only if `shape` says so"));
    }
    if (const std::string problem = dtype_problem(*spec, maker.dtype(), holds); !problem.empty())
      return reject(problem);
    if (trims_ && holds == Holds::activation && !padded_ranges(maker.extents().back().terms).empty())
      return reject("has a padded dim for its channels, which `padding: trim` would cut");
    return maker.sample_shape();
  } catch (const InputError& error) {
    diagnostics_.add(error);
    return std::nullopt;
  }
}

Shape InputReader::tensor(const std::string& name, const std::vector<Shape>& shapes, Holds holds) {
  if (const InputSpec* input = required(name)) {
    if (const auto shape = checked_tensor(*input, shapes, holds)) return *shape;
  }
  Shape placeholder = shapes.at(0);
  has_placeholder_extent_ |= std::ranges::count(placeholder, kAny) > 0;
  std::ranges::replace(placeholder, kBatch, 1);
  std::ranges::replace(placeholder, kAny, kPlaceholderExtent);
  return placeholder;
}

int64_t InputReader::tensor_list(const std::string& name, const Shape& shape, Holds holds) {
  const InputSpec* input = required(name);
  if (input == nullptr) return 1;
  const auto* list = std::get_if<ListSpec>(&input->kind);
  if (list == nullptr || list->items.empty()) {
    diagnostics_.add(input->where, fmt::format("input '{}' must be a `list` of tensors of shape {}", name,
                                               describe({shape})));
    return 1;
  }
  for (const InputSpec& item : list->items) checked_tensor(item, {shape}, holds);
  return std::ssize(list->items);
}

void InputReader::indices(const std::string& name, int64_t count) {
  const InputSpec* input = find(name);
  if (input == nullptr || !has_no_errors()) return;
  const auto& spec = std::get<TensorSpec>(input->kind);
  const TensorMaker maker(name, spec);
  for (int64_t sample = 0; sample < (maker.batch_axis() ? samples_ : 1); ++sample) {
    const auto [least, greatest] = bounds_of(maker, spec.generators[sample % spec.generators.size()], sample);
    require(least >= 0 && greatest < count, name,
            fmt::format("input '{}' must stay between 0 and {}, and reaches {}", name, count - 1,
                        least < 0 ? least : greatest));
  }
}

std::vector<std::vector<int64_t>> InputReader::fixed_values(const std::string& name) {
  const InputSpec* input = find(name);
  if (input == nullptr || !has_no_errors()) return {};
  const auto& spec = std::get<TensorSpec>(input->kind);
  if (std::ranges::any_of(spec.generators, is_random)) return {};
  const TensorMaker maker(name, spec);
  std::vector<std::vector<int64_t>> samples;
  for (int64_t sample = 0; sample < (maker.batch_axis() ? samples_ : 1); ++sample) {
    const Array values = maker.make(0, sample, DType::float32).cast(DType::int64);
    samples.emplace_back(values.as<int64_t>().begin(), values.as<int64_t>().end());
  }
  return samples;
}

std::vector<Dim> InputReader::dims_of(const std::string& name, int axis) const {
  const InputSpec* input = find(name);
  if (const auto* list = std::get_if<ListSpec>(&input->kind)) input = &list->items.at(0);
  const TensorMaker maker(name, std::get<TensorSpec>(input->kind));
  return maker.extents().at(axis < 0 ? axis + std::ssize(maker.extents()) : axis).terms;
}

void InputReader::trimmed_with(const std::string& name, int axis, const std::vector<std::string>& streams) {
  if (!trims_ || !has_no_errors()) return;
  std::vector<Dim> tokens;
  for (const std::string& stream : streams) std::ranges::copy(dims_of(stream, 1), std::back_inserter(tokens));
  require(
      padded_ranges(dims_of(name, axis)) == padded_ranges(tokens), name,
      streams.empty()
          ? fmt::format("input '{}' has a padded dim that this model cannot take under `padding: trim`", name)
          : fmt::format("input '{}' must name the same padded dims as '{}', or `padding: trim` would cut "
                        "one and not the other",
                        name, fmt::join(streams, "' and '")));
}

std::vector<Json> InputReader::plain(const std::string& name) {
  std::vector<Json> values(samples_);
  const InputSpec* input = required(name);
  for (int64_t sample = 0; input != nullptr && sample < samples_; ++sample) {
    if (const std::optional<Json> value = plain_value(*input, sample)) {
      values[sample] = *value;
    } else {
      diagnostics_.add(input->where, fmt::format("input '{}' must be plain values, not a tensor", name));
    }
  }
  return values;
}

void InputReader::unsupported(const std::string& name) {
  for (const InputSpec& input : preset_.inputs) {
    if (input.name != name && !input.name.starts_with(name + ".")) continue;
    if (input.name != name && contains(known_, input.name)) continue;
    unsupported_.push_back(input.name);
    if (is_null(input)) continue;
    diagnostics_.add(input.where, fmt::format("this family does not implement the input '{}'", input.name));
  }
}

void InputReader::ignored(const std::string& name) {
  if (!contains(known_, name)) known_.push_back(name);
}

void InputReader::require(bool holds, const std::string& name, const std::string& message) {
  if (holds || unmet_) return;
  const InputSpec* input = find(name);
  unmet_ = {input == nullptr ? preset_.inputs_where : input->where, message};
}

void InputReader::finish() {
  std::vector<std::string> absent = known_;
  std::erase_if(absent, [&](const std::string& name) { return find(name) != nullptr; });
  for (const InputSpec& input : preset_.inputs) {
    if (contains(known_, input.name) || contains(unsupported_, input.name)) continue;
    // Report a misspelling once, not as both an unknown and a missing input.
    const std::optional<std::string> meant = likely_meant(input.name, absent);
    if (meant) std::erase(missing_, *meant);
    diagnostics_.add(input.where, fmt::format("unknown input '{}'{}", input.name,
                                              suggestion(input.name, meant ? absent : known_)));
  }
  for (const std::string& name : missing_) {
    diagnostics_.add(preset_.inputs_where,
                     fmt::format("the model needs the input '{}', which is missing", name));
  }
  // A failed require() may only follow from a placeholder or a misspelled input, so it is reported last.
  if (unmet_ && diagnostics_.empty()) diagnostics_.add(unmet_->where, unmet_->message);
  if (!defers_errors_) diagnostics_.throw_if_any();
}

}  // namespace lockstep
