#include "formats/safetensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/untrusted_json.h"
#include "formats/float8.h"
#include "os/mapped_file.h"

namespace lockstep {
namespace {

constexpr size_t kLengthBytes = 8;
// The format's own limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;
constexpr size_t kMaxEntryBytes = 4096;

constexpr std::array<std::pair<std::string_view, DType>, 11> kDTypes{{{"BOOL", DType::boolean},
                                                                      {"U8", DType::uint8},
                                                                      {"I8", DType::int8},
                                                                      {"I16", DType::int16},
                                                                      {"I32", DType::int32},
                                                                      {"I64", DType::int64},
                                                                      {"F16", DType::float16},
                                                                      {"BF16", DType::bfloat16},
                                                                      {"F32", DType::float32},
                                                                      {"F64", DType::float64},
                                                                      {"C64", DType::complex64}}};

struct Entry {
  std::string name;
  DType dtype;
  Shape shape;
  // Relative to the end of the header.
  Range bytes;
  const Float8* float8;
};

std::string_view header_of(const MappedFile& file) {
  const std::string_view contents = file.contents();
  if (contents.size() <= kLengthBytes) file.fail("truncated: the file ends before its header begins");
  const uint64_t length = little_endian(contents.substr(0, kLengthBytes));
  if (contents[kLengthBytes] != '{') {
    file.fail(contents.starts_with("PK\x03\x04")
                  ? "a zip archive, as torch.save writes, not a safetensors file"
                  : "not a safetensors file");
  }
  if (length > kMaxHeaderBytes) {
    file.fail(fmt::format("the header claims {} bytes, and the format allows {}", length, kMaxHeaderBytes));
  }
  if (length > contents.size() - kLengthBytes) {
    file.fail(fmt::format("truncated: the file has {} bytes, and its header alone needs {}", contents.size(),
                          kLengthBytes + length));
  }
  return contents.substr(kLengthBytes, length);
}

std::optional<std::vector<int64_t>> counts_at(const Json& entry, const char* key) {
  if (!entry.contains(key) || !entry[key].is_array()) return std::nullopt;
  std::vector<int64_t> counts;
  for (const Json& count : entry[key]) {
    if (!count.is_number_unsigned() || !std::in_range<int64_t>(count.get<uint64_t>())) return std::nullopt;
    counts.push_back(count.get<int64_t>());
  }
  return counts;
}

Entry read_entry(const MappedFile& file, const JsonMember& member) {
  const auto fail = [&](const std::string& problem) {
    file.fail(fmt::format("tensor '{}' {}", member.key, problem));
  };
  const Json entry = member.value.size() > kMaxEntryBytes ? Json() : Json::parse(member.value);
  if (!entry.contains("dtype") || !entry["dtype"].is_string()) fail("has no valid `dtype`");
  const auto code = entry["dtype"].get<std::string>();
  const auto* known = std::ranges::find(kDTypes, code, &std::pair<std::string_view, DType>::first);
  const Float8* float8 = find_float8(code);
  if (known == kDTypes.end() && float8 == nullptr)
    fail(fmt::format("has dtype {}, which is not supported", code));
  const DType stored = float8 == nullptr ? known->second : DType::uint8;

  const auto shape = counts_at(entry, "shape");
  if (!shape) fail("has no valid `shape`");
  const auto offsets = counts_at(entry, "data_offsets");
  if (!offsets || offsets->size() != 2 || offsets->front() > offsets->back()) {
    fail("has no valid `data_offsets`");
  }
  const Range bytes{offsets->front(), offsets->back()};
  const auto needed = checked_byte_size(stored, *shape);
  if (!needed) fail("has the impossible shape " + to_string(*shape));
  if (std::cmp_not_equal(*needed, bytes.size())) {
    fail(fmt::format("is {} {}, which takes {} bytes, but the header gives it {}",
                     float8 == nullptr ? name_of(stored) : float8->torch_name, to_string(*shape), *needed,
                     bytes.size()));
  }
  return {member.key, float8 == nullptr ? stored : DType::float32, *shape, bytes, float8};
}

std::vector<Entry> read_entries(const MappedFile& file, std::string_view header) {
  std::vector<Entry> entries;
  try {
    for (const JsonMember& member : json_members(header)) {
      if (member.key != "__metadata__") entries.push_back(read_entry(file, member));
    }
  } catch (const JsonError& error) {
    file.fail(fmt::format("the header is {} (at byte {})", error.what(), kLengthBytes + error.offset()));
  }
  return entries;
}

// The format requires the tensors to cover the rest of the file, without gaps or overlaps.
void check_coverage(const MappedFile& file, std::vector<Entry>& entries, uint64_t data_start) {
  std::ranges::sort(entries, {},
                    [](const Entry& entry) { return std::pair(entry.bytes.begin, entry.bytes.end); });
  int64_t covered = 0;
  for (size_t i = 0; i < entries.size(); ++i) {
    const Entry& entry = entries[i];
    if (entry.bytes.begin < covered) {
      file.fail(fmt::format("tensors '{}' and '{}' overlap", entries[i - 1].name, entry.name));
    }
    if (entry.bytes.begin > covered) {
      file.fail(fmt::format("the {} bytes before tensor '{}' belong to no tensor",
                            entry.bytes.begin - covered, entry.name));
    }
    covered = entry.bytes.end;
  }
  file.require_size(data_start + covered);
}

}  // namespace

StoredTensors open_safetensors(const std::filesystem::path& path) {
  const MappedFile file(path);
  const std::string_view header = header_of(file);
  const uint64_t data_start = kLengthBytes + header.size();
  std::vector<Entry> entries = read_entries(file, header);
  std::ranges::sort(entries, {}, &Entry::name);
  if (const auto duplicate = std::ranges::adjacent_find(entries, {}, &Entry::name);
      duplicate != entries.end()) {
    file.fail(fmt::format("the header lists tensor '{}' twice", duplicate->name));
  }
  check_coverage(file, entries, data_start);

  StoredTensors tensors;
  for (const Entry& entry : entries) {
    tensors.try_emplace(entry.name, path, entry.dtype, entry.shape, file.from(data_start + entry.bytes.begin),
                        Encoding{.float8 = entry.float8});
  }
  return tensors;
}

}  // namespace lockstep
