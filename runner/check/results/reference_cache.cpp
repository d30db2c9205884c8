#include "results/reference_cache.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "core/checksum.h"
#include "core/untrusted_json.h"
#include "os/document.h"
#include "os/file_io.h"
#include "os/process.h"
#include "results/imports.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int kCacheSchema = 1;
// Only folders with this extension are ever removed.
constexpr std::string_view kEntryExtension = ".lockstep-cache";
constexpr const char* kEntryRecord = "entry.json";
constexpr const char* kEntryTensors = "activations.h5";

// file_fingerprint() does not read a large file.
std::string checksum_of_file(const fs::path& file) {
  std::ifstream source(file, std::ios::binary);
  std::vector<char> block(size_t{1} << 20U);
  std::string sums;
  while (source.read(block.data(), std::ssize(block)).gcount() > 0)
    sums += fmt::format("{:016x}", checksum(std::as_bytes(std::span(block).first(source.gcount()))));
  if (!source.eof()) throw std::system_error(errno, std::generic_category(), "cannot read " + file.string());
  return text_fingerprint(sums);
}

// A copy can take as long as computing the tensors. lockstep never changes either file in place.
void link_or_copy(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::remove(to);
  fs::create_hard_link(from, to, error);
  if (error) fs::copy_file(from, to);
  if (fsync(open_file(to, O_RDONLY).get()) != 0) throw std::system_error(errno, std::generic_category());
}

int64_t bytes_in(const fs::path& folder) {
  int64_t bytes = 0;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    const uintmax_t size = entry.file_size(error);
    bytes += error ? 0 : static_cast<int64_t>(size);
  }
  return bytes;
}

}  // namespace

fs::path ReferenceCache::entry_of(const std::string& key) const {
  return options_.folder / (text_fingerprint(key) + std::string(kEntryExtension));
}

void ReferenceCache::check_unchanged(const Json& dependencies) {
  for (const Json& each : dependencies) {
    const auto name = each.at(0).get<std::string>();
    if (!now_.contains(name)) now_[name] = dependency_fingerprint(name);
    if (each.at(1) != now_[name]) throw std::runtime_error(name + " has changed");
  }
}

std::optional<Outcome> ReferenceCache::restore(const std::string& key, const fs::path& file,
                                               int64_t max_bytes) {
  const fs::path entry = entry_of(key);
  const fs::path partial = file.string() + ".partial";
  std::error_code ignored;
  try {
    if (!exists(entry)) throw std::runtime_error("it has no entry for these settings");
    const Json record = parse_shallow(read_file(entry / kEntryRecord));
    if (!record.is_object() || record.value("schema", 0) != kCacheSchema ||
        record.at("checksum") != text_fingerprint(json_text(record.at("run"))))
      throw std::runtime_error(entry.string() + " is damaged");
    const Json& run = record.at("run");
    if (json_text(run.at("key")) != json_text(key))
      throw std::runtime_error("it has no entry for these settings");
    check_unchanged(run.at("dependencies"));
    Outcome outcome = outcome_from_json(run.at("outcome"));
    if (!run.at("tensors").is_null()) {
      if (std::cmp_greater(file_size(entry / kEntryTensors), max_bytes))
        throw std::runtime_error("the run folder has no room for its entry");
      link_or_copy(entry / kEntryTensors, partial);
      if (run.at("tensors") != checksum_of_file(partial))
        throw std::runtime_error(entry.string() + " is damaged");
      fs::rename(partial, file);
    }
    // A cache may be read-only.
    fs::last_write_time(entry, fs::file_time_type::clock::now(), ignored);
    return outcome;
  } catch (const std::exception& error) {
    fs::remove(partial, ignored);
    fmt::print(stderr, "not taken from the cache: {}\n", error.what());
    return std::nullopt;
  }
}

void ReferenceCache::make_room(int64_t bytes) const {
  std::vector<std::tuple<fs::file_time_type, fs::path, int64_t>> entries;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(options_.folder)) {
    if (entry.path().extension() != kEntryExtension) continue;
    bytes += std::get<int64_t>(entries.emplace_back(entry.last_write_time(ignored), entry, bytes_in(entry)));
  }
  std::ranges::sort(entries);
  for (const auto& [used, entry, size] : entries) {
    if (bytes <= options_.max_bytes) return;
    fs::remove_all(entry, ignored);
    bytes -= size;
  }
}

void ReferenceCache::store(const std::string& key, const Fingerprints& dependencies, const Outcome& outcome,
                           const fs::path& file) const {
  const fs::path entry = entry_of(key);
  // What a killed rank leaves here is removed in its turn, like an entry.
  const fs::path partial =
      options_.folder / fmt::format("partial-{}-{}{}", host_name(), getpid(), kEntryExtension);
  std::error_code ignored;
  try {
    Json run{
        {"key", key}, {"dependencies", Json::array()}, {"outcome", to_json(outcome)}, {"tensors", nullptr}};
    for (const auto& [name, fingerprint] : dependencies)
      run["dependencies"].push_back(Json::array({name, fingerprint}));
    constexpr int64_t kRestOfRecord = 128;
    const int64_t bytes =
        static_cast<int64_t>((exists(file) ? file_size(file) : 0) + json_text(run).size()) + kRestOfRecord;
    // The supervisor has made it only on its own host.
    make_folder(options_.folder);
    fs::remove_all(entry);
    make_room(bytes <= options_.max_bytes ? bytes : 0);
    if (bytes > options_.max_bytes) throw std::runtime_error("it is larger than --cache-size");
    // The run folder may be on the same disk, and comes first.
    if (const fs::space_info space = fs::space(options_.folder);
        space.capacity > 0 && std::cmp_less(space.available / 4, bytes))
      throw std::runtime_error("it would take over a quarter of the free disk space");
    make_folder(partial);
    if (exists(file)) {
      run["tensors"] = checksum_of_file(file);
      fs::copy_file(file, partial / kEntryTensors);
    }
    const Json record{{"schema", kCacheSchema}, {"checksum", text_fingerprint(json_text(run))}, {"run", run}};
    replace_file(partial / kEntryRecord, json_text(record));
    fs::rename(partial, entry);
    // Other ranks may have made room for their entries at the same time.
    make_room(0);
  } catch (const std::exception& error) {
    fs::remove_all(partial, ignored);
    fmt::print(stderr, "not added to the cache: {}\n", error.what());
  }
}

}  // namespace lockstep
