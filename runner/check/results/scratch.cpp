#include "results/scratch.h"

#include <fmt/format.h>

#include <random>
#include <system_error>

#include "core/error.h"
#include "os/document.h"
#include "os/file_io.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int kScratchSchema = 1;
constexpr std::string_view kScratchPrefix = "lockstep-scratch-";

std::string unique_name(std::string_view prefix) {
  std::random_device source;
  return fmt::format("{}{:08x}{:08x}", prefix, source(), source());
}

// Returns the recorded folder only if it has lockstep's prefix, because the caller may remove it.
fs::path noted_folder(const fs::path& note) {
  if (!fs::exists(note)) return {};
  const Json name = read_document(note, kScratchSchema).value("folder", Json());
  const fs::path folder = name.is_string() ? name.get<std::string>() : "";
  return folder.is_absolute() && folder.filename().string().starts_with(kScratchPrefix) ? folder : fs::path();
}

}  // namespace

bool is_link_to_scratch(const fs::path& file) {
  std::error_code no_link;
  return fs::read_symlink(file, no_link).parent_path().filename().string().starts_with(kScratchPrefix);
}

Scratch::Scratch(const fs::path& parent, const RunPaths& paths) : note_(paths.journal() / "scratch.json") {
  std::error_code ignored;
  const fs::path earlier = noted_folder(note_);
  try {
    if (!parent.empty()) make_folder(parent);
    if (!parent.empty() && earlier.parent_path() == fs::canonical(parent)) {
      folder_ = earlier;
    } else if (!earlier.empty()) {
      fs::remove_all(earlier, ignored);
    }
    if (parent.empty()) return;
    if (folder_.empty()) folder_ = fs::canonical(parent) / unique_name(kScratchPrefix);
    write_document(note_, {{"schema", kScratchSchema}, {"folder", folder_.string()}});
    make_folder(folder_);
    token_ = folder_ / unique_name("token-");
    append_to_file(token_, "");
  } catch (const std::system_error& error) {
    if (!folder_.empty()) fs::remove(folder_, ignored);
    throw InputError({}, std::string("--scratch cannot be used: ") + error.what());
  }
}

Scratch::~Scratch() {
  std::error_code error;
  if (!folder_.empty()) fs::remove_all(folder_, error);
  if (!error) fs::remove(note_, error);
}

}  // namespace lockstep
