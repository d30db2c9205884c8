#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "formats/h5_array.h"
#include "store/activation_file.h"
#include "store/activation_format.h"
#include "store/figure_table.h"

namespace lockstep {
namespace {

namespace format = activation_format;
namespace fs = std::filesystem;
using h5::has_path;
using h5::reading;

void check_version(hid_t file) {
  if (!h5::has_attribute(file, format::kVersionAttribute)) throw h5::Error("it is not an activation file");
  const uint64_t version = h5::read_number(file, format::kVersionAttribute);
  if (version != format::kVersion) {
    throw h5::Error(fmt::format("it has format version {}, and this lockstep reads version {}", version,
                                format::kVersion));
  }
}

Array read_verified(hid_t parent, const std::string& path) {
  const h5::Handle dataset(H5Dopen2(parent, path.c_str(), H5P_DEFAULT));
  Array values = h5::read_array(*dataset);
  h5::verify_checksum(*dataset, values.bytes());
  return values;
}

struct TapGroup {
  h5::Handle group;
  std::set<std::string> names;
};

}  // namespace

struct ActivationReader::State {
  fs::path path;
  h5::Handle file;
  std::string combination;
  std::vector<std::string> tap_order;
  std::map<int64_t, TapGroup> tap_groups;

  // Caches each sample's group and tap names, which saves an HDF5 lookup for each tap.
  const TapGroup& taps_of(int64_t sample) {
    if (const auto found = tap_groups.find(sample); found != tap_groups.end()) return found->second;
    const std::string where = fmt::format("/samples/{}/taps", sample);
    TapGroup taps;
    reading(path, where, [&] {
      if (!has_path(*file, where)) return;
      taps.group = h5::Handle(H5Gopen2(*file, where.c_str(), H5P_DEFAULT));
      for (const std::string& link : h5::link_names(*taps.group)) taps.names.insert(format::unescape(link));
    });
    return tap_groups.emplace(sample, std::move(taps)).first->second;
  }

  std::optional<Array> read_if_present(const std::string& dataset) const {
    return reading(path, dataset, [&]() -> std::optional<Array> {
      if (!has_path(*file, dataset)) return std::nullopt;
      return read_verified(*file, dataset);
    });
  }

  Json read_json(const std::string& attribute) const {
    return reading(path, "", [&] {
      if (!h5::has_attribute(*file, attribute.c_str())) return Json();
      const std::string text = h5::read_text(*file, attribute.c_str());
      if (h5::read_number(*file, (attribute + format::kChecksumSuffix).c_str()) !=
          format::checksum_of({text}))
        throw h5::Error(fmt::format("its record of {} is damaged", attribute));
      return Json::parse(text);
    });
  }
};

ActivationReader::ActivationReader(const fs::path& file) : state_(std::make_unique<State>()) {
  State& state = *state_;
  state.path = file;
  reading(file, "", [&] {
    state.file = h5::open_file(file);
    check_version(*state.file);
    state.combination = h5::read_text(*state.file, format::kCombinationAttribute);
    state.tap_order = h5::read_texts(*state.file, format::kTapOrderAttribute);
    if (h5::read_number(*state.file, format::kTapOrderChecksumAttribute) !=
        format::checksum_of(state.tap_order)) {
      throw h5::Error("its tap order is damaged");
    }
  });
}

ActivationReader::~ActivationReader() = default;

const std::string& ActivationReader::combination() const { return state_->combination; }
const std::vector<std::string>& ActivationReader::tap_order() const { return state_->tap_order; }

std::vector<int64_t> ActivationReader::samples() const {
  return reading(state_->path, "/samples", [&] {
    const h5::Handle group(H5Gopen2(*state_->file, "samples", H5P_DEFAULT));
    std::vector<int64_t> samples;
    for (const std::string& link : h5::link_names(*group)) samples.push_back(std::stoll(link));
    std::ranges::sort(samples);
    return samples;
  });
}

std::vector<std::string> ActivationReader::taps(int64_t sample) const {
  std::set<std::string> unlisted = state_->taps_of(sample).names;
  std::vector<std::string> taps;
  for (const std::string& name : state_->tap_order) {
    if (unlisted.erase(name) > 0) taps.push_back(name);
  }
  taps.insert(taps.end(), unlisted.begin(), unlisted.end());
  return taps;
}

std::optional<Array> ActivationReader::tap(int64_t sample, const std::string& name) const {
  const TapGroup& taps = state_->taps_of(sample);
  if (!taps.names.contains(name)) return std::nullopt;
  const std::string link = format::escape(name);
  return reading(state_->path, fmt::format("/samples/{}/taps/{}", sample, link),
                 [&] { return read_verified(*taps.group, link); });
}

std::vector<TapRow> ActivationReader::figures() const {
  return reading(state_->path, "/figures", [&] {
    return read_figure_table(*h5::Handle(H5Dopen2(*state_->file, format::kFigures, H5P_DEFAULT)));
  });
}

TapDirectory ActivationReader::directory() const {
  return reading(state_->path, "/directory", [&] {
    if (!h5::has_link(*state_->file, format::kDirectory)) return TapDirectory();
    return unpack_directory(read_verified(*state_->file, format::kDirectory), state_->tap_order);
  });
}

std::optional<Array> ActivationReader::rank_piece(int rank, int64_t first_sample,
                                                  const std::string& name) const {
  return state_->read_if_present(
      fmt::format("/ranks/{}/samples/{}/taps/{}", rank, first_sample, format::escape(name)));
}

std::optional<Array> ActivationReader::warm_up_tap(int64_t sample, const std::string& name) const {
  return state_->read_if_present(fmt::format("/warm_up/samples/{}/taps/{}", sample, format::escape(name)));
}

std::optional<Array> ActivationReader::weight(const std::string& name) const {
  return state_->read_if_present("/weights/" + format::escape(name));
}

Json ActivationReader::notes() const { return state_->read_json(format::kNotesAttribute); }
Json ActivationReader::padding() const { return state_->read_json(format::kPaddingAttribute); }
Json ActivationReader::placements() const { return state_->read_json(format::kPlacementsAttribute); }
Json ActivationReader::digests() const { return state_->read_json(format::kDigestsAttribute); }

bool ActivationReader::is_thinned() const {
  return reading(state_->path, "",
                 [&] { return h5::has_attribute(*state_->file, format::kThinnedAttribute); });
}

}  // namespace lockstep
