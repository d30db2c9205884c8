#include "cases/load.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "cases/limits.h"
#include "cases/screen_yaml.h"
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

// A file that is named twice, as in `cases cases/a.yaml`, is listed once. A folder that cannot be listed
// is added to `refused`.
std::vector<fs::path> case_files(const std::vector<fs::path>& paths, std::vector<Draft>& refused) {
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
      refused.push_back({.mistakes = error.diagnostics()});
    }
  }
  return files;
}

// The ranks load the resolved text, so it has to be within the limits too.
void check_resolved(const Case& loaded) {
  try {
    CaseErrors mistakes;
    parse_yaml(Source("", loaded.resolved), 0, mistakes);
    if (loaded.resolved.size() <= limits::kFileBytes) return;
  } catch (const InputError& error) {
    throw InputError({loaded.file.string()}, error.diagnostics().front().message);
  }
  throw InputError(
      {loaded.file.string()},
      fmt::format("written out in full, the case is over the limit of {} MiB", limits::kFileBytes >> 20U));
}

// Throws InputError for a mistake that nothing can be read past.
Draft draft_of(const Source& source, const fs::path& file, const std::vector<std::string>& overrides) {
  CaseErrors mistakes;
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
  if (mistakes.count() == 0) check_resolved(loaded);
  return {std::move(loaded), reader.doubts(), mistakes.in_order(), reader.lacks_only_variables()};
}

// The reading of a mended text that has the fewest mistakes. Nothing if tabs leave two that are as good.
Draft likeliest_draft(const std::string& mended, const fs::path& file,
                      const std::vector<std::string>& overrides) {
  Draft best;
  bool is_tied = false;
  for (const size_t tab_width : {2, 4, 8}) {
    Draft draft;
    try {
      draft = draft_of(Source(file.string(), expand_indentation(mended, tab_width)), file, overrides);
    } catch (const InputError&) {
      continue;
    }
    if (!best.readable || draft.mistakes.size() < best.mistakes.size()) {
      best = std::move(draft);
      is_tied = false;
    } else if (draft.mistakes.size() == best.mistakes.size()) {
      is_tied = is_tied || draft.readable->resolved != best.readable->resolved;
    }
  }
  return is_tied ? Draft() : best;
}

}  // namespace

Draft read_draft(const fs::path& file, const std::vector<std::string>& overrides) {
  try {
    const Source source(file.string(), read_case_bytes(file));
    const auto [faults, mended] = screen_yaml({&source, 0});
    if (mended.empty()) return draft_of(source, file, overrides);

    Draft draft = likeliest_draft(mended, file, overrides);
    CaseErrors mistakes;
    for (const auto& [at, message] : faults) mistakes.add(at, message);
    for (const auto& [where, message] : draft.mistakes) mistakes.add(where, message);
    draft.mistakes = mistakes.in_order();
    draft.lacks_only_variables = false;
    return draft;
  } catch (const InputError& error) {
    return {.mistakes = error.diagnostics()};
  }
}

Case load_case(const fs::path& file, const std::vector<std::string>& overrides) {
  Draft draft = read_draft(file, overrides);
  if (!draft.mistakes.empty()) throw InputError(draft.mistakes);
  return std::move(*draft.readable);
}

std::vector<Draft> read_drafts(const std::vector<fs::path>& paths,
                               const std::vector<std::string>& overrides) {
  std::vector<Draft> drafts;
  std::map<std::string, fs::path> file_of;
  for (const fs::path& file : case_files(paths, drafts)) {
    Draft& draft = drafts.emplace_back(read_draft(file, overrides));
    if (!draft.readable || draft.readable->name.empty()) continue;
    if (const auto [first, fresh] = file_of.emplace(draft.readable->name, file); !fresh) {
      draft.mistakes.push_back(
          {{file.string()},
           fmt::format("the case in {} is also named {}; give one of them another 'name'",
                       first->second.string(), in_quotes(first->first))});
      draft.lacks_only_variables = false;
    }
  }
  return drafts;
}

std::vector<Case> load_cases(const std::vector<fs::path>& paths, const std::vector<std::string>& overrides) {
  Diagnostics diagnostics;
  std::vector<Case> cases;
  for (Draft& draft : read_drafts(paths, overrides)) {
    for (const auto& [where, message] : draft.mistakes) diagnostics.add(where, message);
    if (draft.mistakes.empty()) cases.push_back(std::move(*draft.readable));
  }
  diagnostics.throw_if_any();
  return cases;
}

}  // namespace lockstep
