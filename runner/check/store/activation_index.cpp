#include "store/activation_index.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "formats/h5_array.h"
#include "os/file_io.h"
#include "store/activation_file.h"
#include "store/activation_format.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// Opens the subgroups of `parent`/`name`, whose names are sample or rank numbers.
std::map<int64_t, h5::Handle> numbered_groups(hid_t parent, const char* name) {
  std::map<int64_t, h5::Handle> groups;
  if (!h5::has_link(parent, name)) return groups;
  const h5::Handle group(H5Gopen2(parent, name, H5P_DEFAULT));
  for (const std::string& link : h5::link_names(*group))
    groups.emplace(std::stoll(link), h5::Handle(H5Gopen2(*group, link.c_str(), H5P_DEFAULT)));
  return groups;
}

// Adds each dataset under `key`, with the name filled in.
void index_datasets(hid_t sample, TensorKey key, ActivationIndex& index) {
  const bool are_inputs = key.kind == TensorKey::Kind::input;
  const char* name = are_inputs ? "inputs" : "taps";
  if (!h5::has_link(sample, name)) return;
  const h5::Handle group(H5Gopen2(sample, name, H5P_DEFAULT));
  if (are_inputs && h5::has_attribute(*group, "plain"))
    index.plain_inputs[key.sample] = h5::read_text(*group, "plain");
  for (const std::string& link : h5::link_names(*group)) {
    const h5::Handle dataset(H5Dopen2(*group, link.c_str(), H5P_DEFAULT));
    h5::ArrayHeader header = h5::read_header(*dataset);
    key.name = activation_format::unescape(link);
    ActivationIndex::Entry& entry = index.entries[key];
    entry = {{header.dtype, std::move(header.shape), h5::stored_checksum(*dataset), entry.digest.sketch},
             true,
             header.offset};
  }
}

void add_changed_inputs(const ActivationIndex& one, const ActivationIndex& other,
                        std::set<std::string>& names) {
  const bool other_is_complete = !other.is_thinned || other.has_digests;
  for (const TensorKey& key : one.keys(TensorKey::Kind::input)) {
    const auto found = other.entries.find(key);
    const bool differs = found == other.entries.end()
                             ? other_is_complete && other.plain_inputs.contains(key.sample)
                             : !found->second.digest.matches(one.entries.at(key).digest);
    if (differs) names.insert(key.name);
  }
  for (const auto& [sample, text] : one.plain_inputs) {
    if (!other.plain_inputs.contains(sample)) continue;
    const Json arguments = Json::parse(text);
    const Json other_arguments = Json::parse(other.plain_inputs.at(sample));
    for (const auto& [name, value] : arguments.items()) {
      if (!other_arguments.contains(name) || other_arguments.at(name) != value) names.insert(name);
    }
  }
}

}  // namespace

std::vector<TensorKey> ActivationIndex::keys(TensorKey::Kind kind) const {
  std::map<std::string_view, size_t> positions;
  for (const std::string& tap : tap_order) positions.emplace(tap, positions.size());
  std::vector<TensorKey> found;
  for (const auto& [key, entry] : entries) {
    if (key.kind == kind) found.push_back(key);
  }
  if (kind == TensorKey::Kind::input) return found;
  std::ranges::stable_sort(found, {}, [&](const TensorKey& key) {
    const auto position = positions.find(key.name);
    return position == positions.end() ? positions.size() : position->second;
  });
  return found;
}

std::string dataset_path(const TensorKey& key) {
  return fmt::format("{}/samples/{}/{}/{}",
                     key.kind == TensorKey::Kind::rank_piece ? fmt::format("/ranks/{}", key.rank) : "",
                     key.sample, key.kind == TensorKey::Kind::input ? "inputs" : "taps",
                     activation_format::escape(key.name));
}

ActivationIndex index_of(const fs::path& file) {
  const ActivationReader reader(file);
  ActivationIndex index{.file = file, .combination = reader.combination(), .tap_order = reader.tap_order()};
  index.is_thinned = reader.is_thinned();
  const Json digests = reader.digests();
  index.has_digests = !digests.is_null();
  h5::reading(file, "", [&] {
    for (auto& [key, digest] : digests_from_json(digests)) index.entries[key].digest = std::move(digest);
    const h5::Handle opened = h5::open_file(file);
    index.role = h5::read_text(*opened, "role");
    for (const auto& [sample, group] : numbered_groups(*opened, "samples")) {
      index_datasets(*group, {TensorKey::Kind::input, "", sample}, index);
      index_datasets(*group, {TensorKey::Kind::tap, "", sample}, index);
    }
    for (const auto& [rank, pieces] : numbered_groups(*opened, "ranks")) {
      for (const auto& [sample, group] : numbered_groups(*pieces, "samples"))
        index_datasets(*group, {TensorKey::Kind::rank_piece, "", sample, static_cast<int>(rank)}, index);
    }
  });
  return index;
}

Array read_tensor(const ActivationIndex& index, const TensorKey& key) {
  const ActivationIndex::Entry& entry = index.entries.at(key);
  if (!entry.offset) {
    static std::mutex hdf5;
    const std::scoped_lock lock(hdf5);
    return read_hdf5_dataset(index.file, dataset_path(key));
  }
  return h5::reading(index.file, dataset_path(key), [&] {
    return read_tensor_at(open_file(index.file, O_RDONLY), *entry.offset, entry.digest);
  });
}

std::vector<std::string> changed_inputs(const ActivationIndex& before, const ActivationIndex& now) {
  std::set<std::string> names;
  add_changed_inputs(before, now, names);
  add_changed_inputs(now, before, names);
  return {names.begin(), names.end()};
}

bool is_thinned(const fs::path& file) { return ActivationReader(file).is_thinned(); }

}  // namespace lockstep
