// `fuzzer --prepare=FOLDER` writes FOLDER/TARGET/seed-* for each target, and FOLDER/dictionary, and lists the
// targets. `fuzzer --target=TARGET FLAG… FOLDER/TARGET` then fuzzes one. libFuzzer ignores flags with two
// dashes.

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <span>

#include "fuzz/targets.h"
#include "os/file_io.h"

namespace lockstep::fuzz {
namespace {

bool (*selected_target)(std::string_view) = nullptr;

void prepare(const std::filesystem::path& folder) {
  for (const Target& target : targets()) {
    make_folder(folder / target.name);
    for (size_t i = 0; i < target.seeds.size(); ++i)
      replace_file(folder / target.name / fmt::format("seed-{}", i), target.seeds[i]);
    fmt::print("{}\n", target.name);
  }
  std::string lines;
  for (const std::string& word : dictionary()) {
    lines += '"';
    for (const char byte : word) lines += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    lines += "\"\n";
  }
  replace_file(folder / "dictionary", lines);
}

void select_target(std::span<char*> arguments) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with("--prepare=")) {
      prepare(argument.substr(argument.find('=') + 1));
      std::exit(0);
    }
    for (const Target& target : targets()) {
      if (argument == "--target=" + target.name) selected_target = target.read;
    }
  }
  if (selected_target != nullptr) return;
  fmt::print(stderr, "name a target with --target=; --prepare=FOLDER lists them\n");
  std::exit(2);
}

}  // namespace
}  // namespace lockstep::fuzz

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer's own signatures.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  lockstep::fuzz::select_target({*argv, *argv + *argc});
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  lockstep::fuzz::selected_target({reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
