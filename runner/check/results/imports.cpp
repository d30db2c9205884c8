#include "results/imports.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <sstream>
#include <system_error>

#include "os/file_io.h"
#include "os/installation.h"
#include "os/process.h"
#include "plan/selected_cases.h"
#include "results/fingerprints.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::string import_line(const std::string& name, const std::string& fingerprint) {
  return fingerprint + "\t" + name + "\n";
}

constexpr const char* kModified = "modified";

std::string listing_fingerprint(const fs::path& folder) {
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
  names.erase("__pycache__");
  return text_fingerprint(fmt::format("{}", fmt::join(names, "/")));
}

std::string variable_fingerprint(const std::string& name) {
  // These differ from one job or rank to the next, and libraries read them without computing anything else.
  constexpr std::array kPerJob{"OMPI_",           "PMI",   "PRTE_", "SLURM_", "LOCKSTEP_PENDING",
                               "LOCKSTEP_SCRIPT", "TMPDIR"};
  const char* value = std::getenv(name.c_str());
  const auto is_prefix = [&](const char* prefix) { return name.starts_with(prefix); };
  return value == nullptr || std::ranges::any_of(kPerJob, is_prefix) ? "absent" : text_fingerprint(value);
}

std::string environment_fingerprint() {
  std::string text;
  for (const auto& entry : current_environment()) {
    if (const std::string value = variable_fingerprint(entry.first); value != "absent")
      text += fmt::format("{}={} ", entry.first, value);
  }
  return text_fingerprint(text);
}

// The folders of a variable such as PATH, as absolute paths.
std::vector<fs::path> folders_in(const char* variable) {
  std::vector<fs::path> folders;
  std::istringstream entries(environment_variable(variable));
  for (std::string entry; std::getline(entries, entry, ':');)
    folders.push_back(fs::absolute(entry.empty() ? "." : entry).lexically_normal());
  return folders;
}

// Links are not followed, because the interpreters of all virtual environments link to the same file.
std::string program_path(const std::string& program) {
  if (program.find('/') != std::string::npos) return fs::absolute(program);
  for (const fs::path& folder : folders_in("PATH")) {
    if (access((folder / program).c_str(), X_OK) == 0) return folder / program;
  }
  return program;
}

}  // namespace

std::string dependency_fingerprint(const std::string& name) {
  const std::string kind = name.starts_with('/') ? "" : name.substr(0, name.find(':') + 1);
  const fs::path path = name.substr(kind.size());
  try {
    if (kind == "variable:") return variable_fingerprint(path);
    if (kind == "variables:") return environment_fingerprint();
    if (kind == "folder:") return fs::current_path();
    if (kind == "listed:") return listing_fingerprint(path);
    // A link may lead to another folder next time.
    if (kind == "read:" && fs::is_directory(path)) return text_fingerprint(fs::canonical(path).string());
    if (!fs::is_regular_file(path)) return "absent";
    if (kind != "mapped:") return file_fingerprint(path);
    return fmt::format("{} {}", fs::file_size(path), fs::last_write_time(path).time_since_epoch().count());
  } catch (const std::system_error&) {
    return "absent";
  }
}

void merge_dependencies(const Fingerprints& more, Fingerprints& all) {
  for (const auto& [name, fingerprint] : more) {
    std::string& known = all.try_emplace(name, fingerprint).first->second;
    if (known != fingerprint) known = kModified;
  }
}

Fingerprints python_environment(const std::vector<const Case*>& cases) {
  std::string interpreters;
  std::string python_path;
  for (const Case* each : cases) {
    for (const ModelSpec& model : {each->model, each->reference.model.value_or(ModelSpec())}) {
      if (!model.python) continue;
      interpreters += program_path(python_interpreter(model.python->interpreter)) + "\n";
      if (model.python->env.contains("PYTHONPATH")) continue;
      for (const fs::path& folder : folders_in("PYTHONPATH")) python_path += folder.string() + "\n";
    }
  }
  return {{"the Python interpreter", text_fingerprint(interpreters)},
          {"PYTHONPATH", text_fingerprint(python_path)}};
}

Fingerprints ImportRecorder::add(const Json& imports) {
  Fingerprints found;
  std::string text;
  for (const auto& [name, is_modified] : imports.items()) {
    found[name] = is_modified == true ? kModified : dependency_fingerprint(name);
    const std::string line = import_line(name, found[name]);
    if (name.starts_with('/') && lines_.insert(line).second) text += line;
  }
  if (!text.empty()) append_to_file(file_, text);
  return found;
}

void record_python_environment(const RunPaths& paths, const Plan& plan) {
  std::string text;
  for (const auto& [name, fingerprint] : python_environment(selected_cases(plan)))
    text += import_line(name, fingerprint);
  replace_file(paths.imports() / "environment", text);
}

std::vector<std::string> changed_imports(const RunPaths& paths, const Plan& plan) {
  Fingerprints now = python_environment(selected_cases(plan));
  std::set<std::string> changed;
  // Run folders of lockstep 0.1 have no such records.
  std::error_code missing;
  for (const auto& record : fs::directory_iterator(paths.imports(), missing)) {
    std::istringstream lines(read_file(record.path()));
    // A killed rank may have left its last line unfinished.
    for (std::string line; std::getline(lines, line) && !lines.eof();) {
      const size_t tab = line.find('\t');
      if (tab == std::string::npos) continue;
      const std::string name = line.substr(tab + 1);
      if (!now.contains(name)) now[name] = dependency_fingerprint(name);
      if (now[name] != line.substr(0, tab)) changed.insert(name);
    }
  }
  return {changed.begin(), changed.end()};
}

}  // namespace lockstep
