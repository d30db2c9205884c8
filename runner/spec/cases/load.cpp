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

// A file that is named twice, as in `cases cases/a.yaml`, is listed once. A folder that can't be listed adds
// its error to `failed`.
std::vector<fs::path> list_case_files(const std::vector<fs::path>& paths, std::vector<CaseFile>& failed) {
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
      failed.push_back({.errors = error.diagnostics()});
    }
  }
  return files;
}

// The ranks load the resolved text, so it has to be within the limits too.
void check_resolved(const Case& loaded) {
  try {
    Diagnostics errors;
    parse_yaml(Source("", loaded.resolved), 0, errors);
    if (loaded.resolved.size() <= limits::kFileBytes) return;
  } catch (const InputError& error) {
    throw InputError({loaded.file.string()}, error.diagnostics().front().message);
  }
  throw InputError({loaded.file.string()},
                   fmt::format("with its variables and paths expanded, the case is over the limit of {} MiB",
                               limits::kFileBytes >> 20U));
}

}  // namespace

CaseFile read_case_file(const fs::path& file, const std::vector<std::string>& overrides) {
  try {
    const Source source(file.string(), read_case_bytes(file));
    Diagnostics errors(limits::kErrors);
    const Node as_written = parse_yaml(source, 0, errors);
    if (!as_written.is_mapping()) {
      throw InputError(as_written.at.location(), as_written.is_null()
                                                     ? "the file is empty; a case needs 'model' and 'inputs'"
                                                     : "a case is a mapping with 'model' and 'inputs'");
    }

    Node root = as_written;
    std::deque<Source> arguments;
    for (const std::string& text : overrides)
      apply_override(root, arguments.emplace_back("--set", text), errors);

    Reader reader(errors, fs::absolute(file).parent_path());
    Case loaded = read_case(reader, root, as_written, file);
    if (errors.count() > reader.unset_variables()) return {.errors = errors.sorted()};
    if (errors.empty()) check_resolved(loaded);
    return {std::move(loaded), errors.sorted()};
  } catch (const InputError& error) {
    return {.errors = error.diagnostics()};
  }
}

Case load_case(const fs::path& file, const std::vector<std::string>& overrides) {
  CaseFile read = read_case_file(file, overrides);
  if (!read.test_case || !read.errors.empty()) throw InputError(read.errors);
  return std::move(*read.test_case);
}

std::vector<CaseFile> read_case_files(const std::vector<fs::path>& paths,
                                      const std::vector<std::string>& overrides) {
  std::vector<CaseFile> all;
  std::map<std::string, fs::path> file_of;
  for (const fs::path& file : list_case_files(paths, all)) {
    auto& [test_case, errors] = all.emplace_back(read_case_file(file, overrides));
    if (!test_case) continue;
    if (const auto [first, is_new] = file_of.emplace(test_case->name, file); !is_new) {
      errors.push_back({{file.string()},
                        fmt::format("the case in {} is also named {}; give one of them another 'name'",
                                    first->second.string(), in_quotes(first->first))});
      test_case.reset();
    }
  }
  return all;
}

std::vector<Case> load_cases(const std::vector<fs::path>& paths, const std::vector<std::string>& overrides) {
  Diagnostics errors;
  std::vector<Case> cases;
  for (CaseFile& file : read_case_files(paths, overrides)) {
    errors.add(file.errors);
    if (file.test_case) cases.push_back(std::move(*file.test_case));
  }
  errors.throw_if_any();
  return cases;
}

}  // namespace lockstep
