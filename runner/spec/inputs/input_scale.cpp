#include "inputs/input_scale.h"

#include <algorithm>
#include <cctype>

#include "core/glob.h"
#include "inputs/tensor_maker.h"

namespace lockstep {

const std::vector<std::string>& unscaled_input_globs() {
  static const std::vector<std::string> globs{"*mask*",     "*bias*",  "*_t_*",      "*_time_*", "*_times_*",
                                              "*timestep*", "*sigma*", "*guidance*", "*_pos_*",  "*_pe_*",
                                              "*_ids_*",    "*coord*", "*position*", "*_rope*",  "*rotary*",
                                              "*freqs*",    "*_cos_*", "*_sin_*",    "*label*",  "*target*"};
  return globs;
}

bool is_scaled_input(const InputSpec& input) {
  const auto* tensor = std::get_if<TensorSpec>(&input.kind);
  const auto is_data = [](const Generator& each) {
    return std::holds_alternative<generator::Normal>(each.source) ||
           std::holds_alternative<generator::Uniform>(each.source) ||
           std::holds_alternative<generator::File>(each.source);
  };
  std::string words = "_" + input.name + "_";
  for (char& letter : words) {
    const bool separates = letter == '.' || letter == '[' || letter == ']';
    letter = separates ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  if (tensor == nullptr || !std::ranges::all_of(tensor->generators, is_data) ||
      any_glob_matches(unscaled_input_globs(), words))
    return false;
  const TensorMaker maker(input.name, *tensor);
  return maker.extents().size() >= 2 && is_floating(maker.dtype().value_or(DType::float32));
}

Array scaled(const Array& values, double scale) {
  const Array wide = values.cast(DType::float64);
  const Array product(DType::float64, values.shape());
  std::ranges::transform(wide.as<double>(), product.as<double>().begin(),
                         [&](double value) { return value * scale; });
  return product.cast(values.dtype());
}

}  // namespace lockstep
