#include "results/imports.h"

#include <unistd.h>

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

std::string import_fingerprint(const fs::path& file) {
  try {
    return fs::is_regular_file(file) ? file_fingerprint(file) : "absent";
  } catch (const std::system_error&) {
    return "absent";
  }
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

Fingerprints python_environment(const Plan& plan) {
  std::string interpreters;
  std::string python_path;
  for (const Case* each : selected_cases(plan)) {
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

}  // namespace

void ImportRecorder::add(const Json& imports) {
  std::string text;
  for (const auto& [file, is_modified] : imports.items()) {
    const std::string line = import_line(file, is_modified == true ? "modified" : import_fingerprint(file));
    if (lines_.insert(line).second) text += line;
  }
  if (!text.empty()) append_to_file(file_, text);
}

void record_python_environment(const RunPaths& paths, const Plan& plan) {
  std::string text;
  for (const auto& [name, fingerprint] : python_environment(plan)) text += import_line(name, fingerprint);
  replace_file(paths.imports() / "environment", text);
}

std::vector<std::string> changed_imports(const RunPaths& paths, const Plan& plan) {
  Fingerprints now = python_environment(plan);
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
      if (!now.contains(name)) now[name] = import_fingerprint(name);
      if (now[name] != line.substr(0, tab)) changed.insert(name);
    }
  }
  return {changed.begin(), changed.end()};
}

}  // namespace lockstep
