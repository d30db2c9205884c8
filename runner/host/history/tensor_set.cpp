#include "history/tensor_set.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/error.h"
#include "formats/file_format.h"
#include "formats/tensor_file.h"
#include "store/activation_file.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// A sort key that puts "blocks.2" before "blocks.10".
std::string with_padded_numbers(const std::string& name) {
  constexpr size_t kDigits = 8;
  std::string padded;
  for (size_t at = 0; at < name.size();) {
    const size_t digits = std::min(name.find_first_not_of("0123456789", at), name.size()) - at;
    if (digits > 0) padded.append(kDigits - std::min(digits, kDigits), '0');
    padded.append(name, at, std::max<size_t>(digits, 1));
    at += std::max<size_t>(digits, 1);
  }
  return padded;
}

TensorSet activation_set(const fs::path& file) {
  ActivationIndex stored = index_of(file);
  // A pruned variant has no digests, but its figures list the taps that were removed.
  if (stored.is_thinned) {
    for (const TapRow& row : ActivationReader(file).figures()) {
      if (row.variant_shape) stored.entries.try_emplace({TensorKey::Kind::tap, row.tap, row.sample});
    }
  }
  const auto index = std::make_shared<const ActivationIndex>(std::move(stored));
  TensorSet set{.index = index, .shard_maps = ShardMapTable::from_json(ActivationReader(file).placements())};
  for (const auto kind : {TensorKey::Kind::tap, TensorKey::Kind::rank_piece}) {
    for (const TensorKey& key : index->keys(kind)) {
      TensorSet::Item& item = set.items.emplace_back(TensorSet::Item{key});
      if (index->entries.at(key).is_kept) item.read = [index, key] { return read_tensor(*index, key); };
    }
  }
  return set;
}

TensorSet dump_set(const MappedFile& file) {
  TensorSet set;
  for (const NamedTensor& tensor : list_tensors(file, {}))
    set.items.push_back({{.name = tensor.name}, [open = tensor.open] { return open().view(); }});
  // An archive lists its arrays in the order in which they were saved.
  if (format_of(file) == FileFormat::npz) return set;
  std::ranges::stable_sort(set.items, {},
                           [](const TensorSet::Item& item) { return with_padded_numbers(item.key.name); });
  return set;
}

// Returns `whole` if it cannot be split evenly, so that the diff reports its shape.
Array part_of_batch(const Array& whole, const Shape& sample_shape, int64_t position, int64_t count) {
  if (whole.shape() == sample_shape)
    throw std::runtime_error(
        fmt::format("it has the shape of one of {} samples; say which with --sample", count));
  if (whole.shape().empty() || whole.shape().front() % count != 0) return whole;
  return whole.take(0, {split_range(whole.shape().front(), count, position)});
}

}  // namespace

TensorSet open_tensor_set(const fs::path& file) {
  if (const MappedFile mapped(file); format_of(mapped) != FileFormat::hdf5) return dump_set(mapped);
  try {
    return activation_set(file);
  } catch (const std::runtime_error& error) {
    throw InputError({}, error.what());
  }
}

void split_by_sample(TensorSet& dump, const ActivationIndex& index, std::optional<int64_t> sample) {
  std::set<int64_t> samples;
  for (const auto& [key, entry] : index.entries) samples.insert(key.sample);
  if (sample || samples.size() <= 1) {
    for (TensorSet::Item& item : dump.items)
      item.key.sample = sample.value_or(samples.empty() ? 0 : *samples.begin());
    return;
  }
  std::vector<TensorSet::Item> items;
  items.reserve(dump.items.size() * samples.size());
  for (const TensorSet::Item& whole : dump.items) {
    int64_t position = 0;
    for (const int64_t each : samples) {
      const TensorKey key{TensorKey::Kind::tap, whole.key.name, each};
      const auto entry = index.entries.find(key);
      const Shape sample_shape = entry == index.entries.end() ? Shape{-1} : entry->second.digest.shape;
      items.push_back({key, [read = whole.read, sample_shape, position, count = std::ssize(samples)] {
                         return part_of_batch(read(), sample_shape, position, count);
                       }});
      ++position;
    }
  }
  dump.items = std::move(items);
}

}  // namespace lockstep
