#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cases/limits.h"
#include "cases/scalar.h"
#include "cases/sections.h"

namespace lockstep {
namespace {

Shape sizes_without_batch(const std::vector<Extent>& shape) {
  Shape sizes;
  for (const Extent& extent : shape) {
    if (!extent.is_batch) sizes.push_back(extent.size());
  }
  return sizes;
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

bool is_representable(DType dtype, double value) {
  if (!is_integral(dtype)) return true;
  if (dtype == DType::boolean) return value == 0 || value == 1;
  const double count = std::ldexp(1, static_cast<int>(8 * size_of(dtype)));
  const double min = dtype == DType::uint8 ? 0 : -count / 2;
  // The largest int64 rounds up to 2^63 as a double.
  return value == std::floor(value) && min <= value && value <= min + count - 1;
}

// Reads one generator of one tensor, and checks that it suits the tensor's shape and dtype.
class GeneratorReader {
 public:
  GeneratorReader(Reader& reader, const TensorSpec& tensor)
      : reader_(reader), tensor_(tensor), before_(reader.failures()) {}

  generator::Normal normal(const Node& node) {
    if (!is_pair(node, "[mean, std]")) return {};
    const auto is_deviation = [](double value) { return value >= 0; };
    return {reader_.number(&node.children.front()).value_or(0),
            reader_.number(&node.children.back(), "a std of at least 0", is_deviation).value_or(1)};
  }

  generator::Uniform uniform(const Node& node) {
    if (!is_pair(node, "[low, high]")) return {};
    const generator::Uniform range{reader_.number(&node.children.front()).value_or(0),
                                   reader_.number(&node.children.back()).value_or(1)};
    if (valid() && range.low >= range.high) reader_.fail(node.at, "'uniform' needs low below high");
    return range;
  }

  generator::Integers integers(const Node& node) {
    if (!is_pair(node, "[low, high]")) return {};
    const generator::Integers range{reader_.integer(&node.children.front()).value_or(0),
                                    reader_.integer(&node.children.back()).value_or(1)};
    if (valid() && range.low >= range.high) {
      reader_.fail(node.at, "'integers' needs low below high (high is exclusive)");
    }
    if (valid()) check_representable(node, static_cast<double>(range.low));
    if (valid()) check_representable(node, static_cast<double>(range.high - 1));
    return range;
  }

  generator::Fill fill(const Node& node) { return {as_double(element(node))}; }

  generator::Mask mask(const Node& node, const Dims& dims) {
    Extent covered;
    for (const Node& item : reader_.one_or_more(&node)) {
      const auto terms = read_terms(reader_, item, dims);
      if (terms) covered.terms.insert(covered.terms.end(), terms->begin(), terms->end());
    }
    if (!valid() || !tensor_.shape) return {};
    const std::vector<Extent>& shape = *tensor_.shape;
    const auto varies = [](const Dim& dim) {
      return std::ranges::adjacent_find(dim.lengths, std::not_equal_to<>()) != dim.lengths.end();
    };
    if (shape.empty() || shape.back().is_batch) {
      reader_.fail(node.at, "a mask covers the last axis, so the shape must end with its dims");
    } else if (shape.back().size() != covered.size()) {
      reader_.fail(node.at, fmt::format("the mask covers {} positions, but the last axis has {}",
                                        covered.size(), shape.back().size()));
    } else if (std::ranges::any_of(covered.terms, varies) && std::ranges::none_of(shape, &Extent::is_batch)) {
      reader_.fail(node.at, "the mask differs from sample to sample, so the shape needs 'batch'");
    }
    return {covered.terms};
  }

  generator::Grid grid(const Node& node) {
    Shape extents;
    double rows = 1;
    for (const Node& item : reader_.one_or_more(&node)) {
      rows *=
          static_cast<double>(extents.emplace_back(reader_.integer(&item, 1, limits::kExtent).value_or(1)));
    }
    if (valid()) check_representable(node, static_cast<double>(std::ranges::max(extents) - 1));
    if (!valid() || !tensor_.shape) return {};
    const Shape sizes = sizes_without_batch(*tensor_.shape);
    const auto columns = static_cast<int64_t>(extents.size());
    if (static_cast<double>(element_count(sizes)) != rows * static_cast<double>(columns) ||
        (columns > 1 && sizes.back() != columns)) {
      reader_.fail(node.at, fmt::format("the grid gives [{}, {}] for a sample, but the shape is {}", rows,
                                        columns, to_string(sizes)));
    }
    return {extents};
  }

  generator::Values values(const Node& node) {
    Shape written;
    for (const Node* level = &node; level != nullptr && level->is_list();) {
      written.push_back(static_cast<int64_t>(level->children.size()));
      level = level->children.empty() ? nullptr : &level->children.front();
    }
    generator::Values values;
    flatten(node, written, values.flat);
    if (!valid() || !tensor_.shape) return {};
    const Shape sizes = sizes_without_batch(*tensor_.shape);
    const bool fits = written.size() <= 1 ? element_count(written) == element_count(sizes)
                                          : without_ones(written) == without_ones(sizes);
    if (!fits) {
      reader_.fail(node.at, fmt::format("the values are {}, but the shape is {} for a sample",
                                        to_string(written), to_string(sizes)));
    }
    return values;
  }

 private:
  bool valid() const { return reader_.failures() == before_; }

  static double as_double(const Json& element) {
    if (element.is_boolean()) return element.get<bool>() ? 1 : 0;
    return element.get<double>();
  }

  bool is_pair(const Node& node, const std::string& form) {
    if (!node.is_list() || node.children.size() != 2) reader_.reject(node, form);
    return valid();
  }

  void check_representable(const Node& node, double value) {
    if (tensor_.dtype && !is_representable(*tensor_.dtype, value)) {
      reader_.fail(node.at, fmt::format("{} can't hold {}", name_of(*tensor_.dtype), value));
    }
  }

  // A number, infinite ones included, or a boolean.
  Json element(const Node& node) {
    if (!node.is_scalar() || (!parse_number(node.text) && !parse_switch(node.text))) {
      reader_.reject(node, "a number, true or false");
      return 0;
    }
    Json value = reader_.json(node, true);
    if (value.is_null()) return 0;
    check_representable(node, as_double(value));
    return value;
  }

  void flatten(const Node& node, std::span<const int64_t> sizes, std::vector<Json>& flat) {
    if (sizes.empty()) {
      flat.push_back(element(node));
    } else if (!node.is_list() || std::ssize(node.children) != sizes.front()) {
      reader_.reject(node, fmt::format("a list of {} here, like the first", sizes.front()));
    } else {
      for (const Node& item : node.children) flatten(item, sizes.subspan(1), flat);
    }
  }

  Reader& reader_;
  const TensorSpec& tensor_;
  size_t before_;
};

}  // namespace

const Names& generator_keys() {
  static const Names keys{"normal", "uniform", "fill", "integers", "mask", "grid", "values", "file"};
  return keys;
}

Generator read_generator(Reader& reader, const Fields& fields, const Node* chosen, const TensorSpec& tensor,
                         const Dims& dims) {
  if (chosen == nullptr) return {generator::Normal{}};
  GeneratorReader read(reader, tensor);
  const Node& node = *chosen;
  const Location where = node.at.location();
  if (node.key == "normal") return {read.normal(node), where};
  if (node.key == "uniform") return {read.uniform(node), where};
  if (node.key == "fill") return {read.fill(node), where};
  if (node.key == "integers") return {read.integers(node), where};
  if (node.key == "mask") return {read.mask(node, dims), where};
  if (node.key == "grid") return {read.grid(node), where};
  if (node.key == "values") return {read.values(node), where};
  return {generator::File{reader.path(&node).value_or(""), reader.text(fields.get("key")).value_or("")},
          where};
}

}  // namespace lockstep
