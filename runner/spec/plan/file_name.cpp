#include "plan/file_name.h"

#include <fmt/format.h>
#include <xxhash.h>

namespace lockstep {
namespace {

// With the hash and a temporary suffix, this stays well below the 255 bytes of most file systems.
constexpr size_t kReadableBytes = 120;

bool is_alphanumeric(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         (letter >= '0' && letter <= '9');
}

}  // namespace

std::string reference_run_id(const std::string& case_name, std::string_view role, const Cell& cell) {
  const std::string id =
      fmt::format("{}/{},seed={},dtype={}", case_name, role, cell.seed, name_of(cell.dtype));
  return cell.preset == kDefaultPreset ? id : id + ",preset=" + cell.preset;
}

std::string reference_run_id(Role role, const std::string& case_name, const Cell& cell) {
  return reference_run_id(case_name, name_of(role), cell);
}

std::string reference_run_id(Role role, const std::string& case_name, const Cell& cell,
                             const std::optional<BackwardBatch>& backward) {
  std::string id = reference_run_id(role, case_name, cell);
  if (backward) id += fmt::format(",batch={}", backward->size);
  if (backward && backward->shards > 1) id += fmt::format(",shards={}", backward->shards);
  return id;
}

std::string activation_file_name(std::string_view run_id) {
  std::string readable(run_id.substr(0, kReadableBytes));
  for (size_t i = 0; i < readable.size(); ++i) {
    // Punctuation never comes first, so there is no hidden file and nothing that looks like a flag.
    const bool punctuation = i > 0 && std::string_view(".,=-").find(readable[i]) != std::string_view::npos;
    if (!is_alphanumeric(readable[i]) && !punctuation) readable[i] = '_';
  }
  return fmt::format("activations/{}-{:016x}.h5", readable, XXH64(run_id.data(), run_id.size(), 0));
}

}  // namespace lockstep
