#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "cases/limits.h"
#include "cases/scalar.h"
#include "cases/sections.h"

namespace lockstep {
namespace {

bool any_may_be_misspelled(const Fields& fields, const Names& keys) {
  return std::ranges::any_of(keys, [&](const std::string& key) { return fields.may_be_misspelled(key); });
}

class InputsReader {
 public:
  InputsReader(Reader& reader, const Dims& dims, int64_t largest_batch)
      : reader_(reader), dims_(dims), largest_batch_(largest_batch) {}

  InputSpec input(const Node& node, const std::string& name) {
    InputSpec spec{name, PlainSpec{}, node.key_at.location()};
    if (!node.is_mapping()) {
      spec.kind = PlainSpec{reader_.json(node)};
      return spec;
    }
    const Names sources = joined(generator_keys(), {"per_sample", "list", "value"});
    const Fields fields(reader_, &node, "input " + in_quotes(name),
                        joined({"shape", "dtype", "key"}, sources));
    const Node* source = choose(node, fields, sources);
    const std::string key = source == nullptr ? "" : source->key;
    const bool plain_per_sample =
        key == "per_sample" && fields.get("shape") == nullptr && !fields.may_be_misspelled("shape");
    if (source == nullptr || (key != "list" && key != "value" && !plain_per_sample)) {
      spec.kind = tensor(node, fields, source);
      return spec;
    }

    for (const Node* stray : {fields.get("shape"), fields.get("dtype")}) {
      if (stray == nullptr) continue;
      reader_.fail(stray->key_at, fmt::format("'{}' can't go with '{}'{}", stray->key, key,
                                              plain_per_sample ? " unless there is a 'shape'" : ""));
    }
    if (key == "value") {
      spec.kind = PlainSpec{reader_.json(*source)};
    } else if (key == "list") {
      ListSpec list;
      for (const Node& item : list_of(*source)) {
        list.items.push_back(input(item, fmt::format("{}[{}]", name, list.items.size())));
      }
      spec.kind = std::move(list);
    } else {
      PerSampleSpec per_sample;
      for (const Node& item : list_of(*source)) per_sample.values.push_back(reader_.json(item));
      spec.kind = std::move(per_sample);
    }
    return spec;
  }

 private:
  std::span<const Node> list_of(const Node& node) {
    if (node.is_list() && !node.children.empty()) return node.children;
    reader_.reject(node, "a list of at least one entry");
    return {};
  }

  // Returns the one entry that says where the values come from, or null.
  const Node* choose(const Node& node, const Fields& fields, const Names& sources) {
    const Node* chosen = nullptr;
    for (const Node& entry : node.children) {
      if (!node.is_mapping() || std::ranges::count(sources, entry.key) == 0) continue;
      if (chosen == nullptr) {
        chosen = &entry;
      } else {
        reader_.fail(entry.key_at, fmt::format("'{}' can't go with '{}'", entry.key, chosen->key));
      }
    }
    if (const Node* key = fields.get("key");
        key != nullptr && fields.written("file") == nullptr && !fields.may_be_misspelled("file")) {
      reader_.fail(key->key_at, "'key' needs 'file'");
    }
    return chosen;
  }

  TensorSpec tensor(const Node& node, const Fields& fields, const Node* source) {
    TensorSpec spec;
    spec.dtype = reader_.dtype(
        fields.get("dtype"),
        {DType::boolean, DType::uint8, DType::int8, DType::int16, DType::int32, DType::int64, DType::float16,
         DType::bfloat16, DType::float32, DType::float64, DType::complex64, DType::complex128});
    // An unknown key may be a misspelling of one that needs no shape.
    const bool needs_shape = source == nullptr
                                 ? !any_may_be_misspelled(fields, {"file", "list", "value", "per_sample"})
                                 : fields.written("file") == nullptr;
    if (const Node* shape = needs_shape ? fields.require("shape") : fields.get("shape")) {
      spec.shape = read_shape(reader_, *shape, dims_);
      if (spec.shape && !is_within_limit(*shape, *spec.shape, spec.dtype)) spec.shape.reset();
    }
    if (source != nullptr && source->key == "per_sample") {
      if (fields.get("shape") != nullptr) read_per_sample(*source, spec);
      return spec;
    }
    if (!spec.dtype && source != nullptr && source->key == "fill" && parse_switch(source->text))
      spec.dtype = DType::boolean;
    spec.generators.push_back(generator(node, fields, source, spec));
    return spec;
  }

  bool is_within_limit(const Node& node, const std::vector<Extent>& shape, std::optional<DType> dtype) {
    auto bytes = static_cast<double>(size_of(dtype.value_or(DType::float32)));
    for (const Extent& extent : shape)
      bytes *= static_cast<double>(extent.is_batch ? largest_batch_ : extent.size());
    if (bytes <= static_cast<double>(limits::kTensorBytes)) return true;
    reader_.fail(node.at, fmt::format("this tensor takes {:.4g} GiB, over the limit of {} GiB",
                                      bytes / 0x1p30, limits::kTensorBytes >> 30));
    return false;
  }

  Generator generator(const Node& node, const Fields& fields, const Node* source, const TensorSpec& spec) {
    const bool meant_another = source == nullptr && any_may_be_misspelled(fields, generator_keys());
    const std::string key = source == nullptr ? "normal" : source->key;
    if ((key == "normal" || key == "uniform") && spec.dtype && is_integral(*spec.dtype) && !meant_another) {
      reader_.fail(node.at,
                   fmt::format("{} values need a floating dtype, not {}; see 'integers', 'fill' and 'mask'",
                               key, name_of(*spec.dtype)));
    }
    Generator result = read_generator(reader_, fields, source, spec, dims_);
    if (source == nullptr) result.where = node.at.location();
    return result;
  }

  void read_per_sample(const Node& node, TensorSpec& spec) {
    if (spec.shape && std::ranges::none_of(*spec.shape, &Extent::is_batch)) {
      reader_.fail(node.key_at, "'per_sample' needs 'batch' in the shape");
      return;
    }
    for (const Node& item : list_of(node)) {
      if (!item.is_mapping()) {
        reader_.reject(item, "generators such as {fill: 1} when there is a 'shape'");
        return;
      }
      const Fields fields(reader_, &item, "an entry of 'per_sample'", joined(generator_keys(), {"key"}));
      spec.generators.push_back(generator(item, fields, choose(item, fields, generator_keys()), spec));
    }
  }

  Reader& reader_;
  const Dims& dims_;
  int64_t largest_batch_;
};

void check_input_name(Reader& reader, const Node& entry, const std::set<std::string>& all) {
  if (!reader.check_name(entry.key_at.location(), "an input", entry.key, "[]")) return;
  if (("." + entry.key + ".").find("..") != std::string::npos) {
    reader.fail(entry.key_at,
                in_quotes(entry.key) + " can't be the name of an input: a dot needs a name on each side");
    return;
  }
  for (size_t dot = entry.key.find('.'); dot != std::string::npos; dot = entry.key.find('.', dot + 1)) {
    if (const std::string outer = entry.key.substr(0, dot); all.contains(outer)) {
      reader.fail(entry.key_at, fmt::format("{} lies inside {}, which is an input itself",
                                            in_quotes(entry.key), in_quotes(outer)));
      return;
    }
  }
}

}  // namespace

std::vector<InputSpec> read_inputs(Reader& reader, const std::vector<const Node*>& entries, const Dims& dims,
                                   int64_t largest_batch) {
  std::set<std::string> names;
  for (const Node* entry : entries) names.insert(entry->key);
  InputsReader read(reader, dims, largest_batch);
  std::vector<InputSpec> inputs;
  inputs.reserve(entries.size());
  for (const Node* entry : entries) {
    check_input_name(reader, *entry, names);
    inputs.push_back(read.input(*entry, entry->key));
  }
  return inputs;
}

bool is_batched(const InputSpec& input) {
  if (const auto* list = std::get_if<ListSpec>(&input.kind))
    return std::ranges::any_of(list->items, is_batched);
  if (const auto* tensor = std::get_if<TensorSpec>(&input.kind)) {
    return tensor->shape && std::ranges::any_of(*tensor->shape, &Extent::is_batch);
  }
  return std::holds_alternative<PerSampleSpec>(input.kind);
}

}  // namespace lockstep
