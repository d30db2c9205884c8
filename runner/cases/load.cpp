#include "cases/load.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "cases/limits.h"
#include "cases/sections.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> case_files_below(const fs::path& folder) {
  std::vector<fs::path> files;
  try {
    for (auto entry = fs::recursive_directory_iterator(folder); entry != fs::end(entry); ++entry) {
      const fs::path& path = entry->path();
      // Editors and archivers leave hidden copies with the same extension.
      if (path.filename().string().starts_with('.')) {
        entry.disable_recursion_pending();
      } else if ((path.extension() == ".yaml" || path.extension() == ".yml") && !entry->is_directory()) {
        files.push_back(path);
      }
    }
  } catch (const fs::filesystem_error& error) {
    throw InputError({folder.string()}, "cannot list the folder: " + error.code().message());
  }
  if (files.empty()) throw InputError({folder.string()}, "the folder has no .yaml or .yml file");
  std::ranges::sort(files);
  return files;
}

// A file that is named twice, as in `cases cases/a.yaml`, is listed once.
std::vector<fs::path> case_files(const std::vector<fs::path>& paths, Diagnostics& diagnostics) {
  std::vector<fs::path> files;
  std::set<fs::path> seen;
  for (const fs::path& path : paths) {
    try {
      std::error_code unreadable;
      for (const fs::path& file :
           fs::is_directory(path, unreadable) ? case_files_below(path) : std::vector{path}) {
        if (seen.insert(fs::absolute(file, unreadable).lexically_normal()).second) files.push_back(file);
      }
    } catch (const InputError& error) {
      diagnostics.add(error);
    }
  }
  return files;
}

// The ranks load the resolved text, so it has to be within the limits too.
void check_resolved(const Case& loaded) {
  try {
    Mistakes mistakes;
    parse_yaml(Source("", loaded.resolved), 0, mistakes);
    if (loaded.resolved.size() <= limits::kFileBytes) return;
  } catch (const InputError& error) {
    throw InputError({loaded.file.string()}, error.diagnostics().front().message);
  }
  throw InputError(
      {loaded.file.string()},
      fmt::format("written out in full, the case is over the limit of {} MiB", limits::kFileBytes >> 20U));
}

}  // namespace

Case load_case(const fs::path& file, const std::vector<std::string>& overrides) {
  const Source source(file.string(), read_case_bytes(file));
  Mistakes mistakes;
  const Node as_written = parse_yaml(source, 0, mistakes);
  if (!as_written.is_mapping()) {
    throw InputError(as_written.at.location(), as_written.is_null()
                                                   ? "the file is empty; a case needs 'model' and 'inputs'"
                                                   : "a case is a mapping with 'model' and 'inputs'");
  }

  Node root = as_written;
  std::deque<Source> arguments;
  for (const std::string& text : overrides)
    apply_override(root, arguments.emplace_back("--set", text), mistakes);

  Reader reader(mistakes, fs::absolute(file).parent_path());
  Case loaded = read_case(reader, root, as_written, file);
  mistakes.throw_if_any();
  check_resolved(loaded);
  return loaded;
}

std::vector<Case> load_cases(const std::vector<fs::path>& paths, const std::vector<std::string>& overrides) {
  Diagnostics diagnostics;
  std::vector<Case> cases;
  std::map<std::string, fs::path> file_of;
  for (const fs::path& file : case_files(paths, diagnostics)) {
    try {
      const Case& loaded = cases.emplace_back(load_case(file, overrides));
      if (const auto [first, fresh] = file_of.emplace(loaded.name, file); !fresh) {
        diagnostics.add({file.string()},
                        fmt::format("the case in {} is also named {}; give one of them another 'name'",
                                    first->second.string(), in_quotes(loaded.name)));
      }
    } catch (const InputError& error) {
      diagnostics.add(error);
    }
  }
  diagnostics.throw_if_any();
  return cases;
}

}  // namespace lockstep
