#include "perf/flops.h"

#include <map>
#include <stdexcept>

namespace lockstep {
namespace {

using Operands = std::vector<Shape>;

// [batch…, m, k] by [batch…, k, n].
int64_t matmul_flops(const Operands& operands, const Span& /*span*/) {
  return 2 * element_count(operands[0]) * operands[1].back();
}

// Two matmuls: the scores, and the weighted sum. Keys have tokens on `TokenAxis`, and maybe fewer heads.
template <size_t TokenAxis>
int64_t attention_flops(const Operands& operands, const Span& /*span*/) {
  const Shape& queries = operands[0];
  const int64_t scores = element_count({queries.begin(), queries.end() - 1}) * operands[1].at(TokenAxis);
  return 2 * scores * (queries.back() + operands[2].back());
}

int64_t convolution_flops(const Operands& operands, const Span& span) {
  constexpr size_t kStride = 3;
  constexpr size_t kPadding = 4;
  constexpr size_t kDilation = 5;
  constexpr size_t kTransposed = 6;
  if (span.values.size() <= kTransposed)
    throw std::runtime_error("PyTorch's profiler did not record a convolution's stride and padding");
  // A list with one item applies to every axis.
  const auto setting = [&](size_t argument, size_t axis) {
    const auto list = Json::parse(span.values[argument].get<std::string>()).get<Shape>();
    return list.at(list.size() == 1 ? 0 : axis - 2);
  };
  const Shape& input = operands[0];
  const Shape& weight = operands[1];
  // The whole weight is applied at each output position, or at each input position if transposed.
  const bool is_transposed = span.values[kTransposed] == "True";
  int64_t positions = input[0];
  for (size_t axis = 2; axis < input.size(); ++axis) {
    const int64_t reach = (setting(kDilation, axis) * (weight.at(axis) - 1)) + 1;
    const int64_t steps = (input[axis] + (2 * setting(kPadding, axis)) - reach) / setting(kStride, axis);
    positions *= is_transposed ? input[axis] : steps + 1;
  }
  return 2 * positions * element_count(weight);
}

struct Formula {
  OperatorCost::Kind kind;
  // The operands are `count` arguments, starting at `first`.
  size_t first;
  size_t count;
  int64_t (*flops)(const Operands&, const Span&);
};

const std::map<std::string, Formula>& formulas() {
  using enum OperatorCost::Kind;
  constexpr Formula kProduct{matmul, 0, 2, matmul_flops};
  constexpr Formula kAddedProduct{matmul, 1, 2, matmul_flops};
  constexpr Formula kConvolution{convolution, 0, 2, convolution_flops};
  constexpr Formula kHeadsFirst{attention, 0, 3, attention_flops<2>};
  constexpr Formula kTokensFirst{attention, 0, 3, attention_flops<1>};
  static const std::map<std::string, Formula> all{
      {"aten::mm", kProduct},
      {"aten::bmm", kProduct},
      {"aten::_scaled_mm", kProduct},
      {"aten::addmm", kAddedProduct},
      {"aten::baddbmm", kAddedProduct},
      {"aten::convolution", kConvolution},
      {"aten::_convolution", kConvolution},
      {"aten::_scaled_dot_product_flash_attention_for_cpu", kHeadsFirst},
      {"aten::_scaled_dot_product_flash_attention", kHeadsFirst},
      {"aten::_scaled_dot_product_efficient_attention", kHeadsFirst},
      {"aten::_scaled_dot_product_cudnn_attention", kHeadsFirst},
      {"aten::_flash_attention_forward", kTokensFirst},
      {"aten::_efficient_attention_forward", kTokensFirst},
  };
  return all;
}

// The profiler gives the C++ type.
std::string dtype_from_profiler(const std::string& type) {
  static const std::map<std::string, std::string> names{
      {"float", "float32"}, {"double", "float64"}, {"c10::Half", "float16"}, {"c10::BFloat16", "bfloat16"}};
  const auto found = names.find(type);
  return found == names.end() ? type : found->second;
}

}  // namespace

std::optional<OperatorCost> operator_cost(const Span& span) {
  const auto found = formulas().find(span.name);
  if (span.kind != Span::Kind::operation || found == formulas().end()) return std::nullopt;
  const Formula& formula = found->second;
  if (span.shapes.size() < formula.first + formula.count) return std::nullopt;
  OperatorCost cost{formula.kind};
  cost.operands.reserve(formula.count);
  for (size_t i = 0; i < formula.count; ++i) {
    // A nested tensor has no shape, but the operators that it decomposes into may have one.
    if (cost.operands.emplace_back(span.shapes[formula.first + i].get<Shape>()).size() < 2)
      return std::nullopt;
  }
  // Skip packed sequences, because the profiler does not record their lengths.
  if (cost.kind == OperatorCost::Kind::attention && cost.operands[0].size() != 4) return std::nullopt;
  cost.dtype = dtype_from_profiler(span.types.at(formula.first).get<std::string>());
  cost.flops = formula.flops(cost.operands, span);
  return cost;
}

}  // namespace lockstep
