#include "rank/cached_run.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "cases/yaml.h"
#include "core/build_info.h"
#include "inputs/case_files.h"
#include "inputs/warm_up.h"
#include "os/document.h"
#include "os/process.h"
#include "pyworker/requests.h"
#include "pyworker/session.h"
#include "results/imports.h"
#include "store/activation_file.h"
#include "store/activation_index.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

void add_used_patches(const Node& patches, const std::string& name, std::set<std::string>& used) {
  const Node* patch = patches.find(name);
  if (patch == nullptr || !used.insert(name).second) return;
  const Node* others = patch->find("use");
  if (others == nullptr) return;
  add_used_patches(patches, others->text, used);
  for (const Node& other : others->children) add_used_patches(patches, other.text, used);
}

// The case's text without the keys that only variants use. What a reference takes from them is added apart.
std::string reference_text(const Case& test_case) {
  const Source source(test_case.name, test_case.resolved);
  Diagnostics errors;
  const Node root = parse_yaml(source, 0, errors);
  Edits edits;
  for (const char* key : {"matrix", "expect", "tags", "store", "timeout"})
    edits.dropped.insert(root.find(key));
  const Node* patches = root.find("patches");
  if (patches == nullptr) return write_yaml(root, edits);
  std::set<std::string> used;
  add_used_patches(*patches, test_case.reference.patch, used);
  for (const Node& patch : patches->children) {
    if (!used.contains(patch.key)) edits.dropped.insert(&patch);
  }
  if (used.empty()) edits.dropped.insert(patches);
  return write_yaml(root, edits);
}

Json named_files(Case test_case, const Cell& cell) {
  std::erase_if(test_case.patches, [&](const auto& entry) { return entry.first != cell.patch; });
  std::erase_if(test_case.presets, [&](const auto& entry) { return entry.first != cell.preset; });
  Json files = Json::object();
  for (const fs::path& file : files_read_by(test_case)) files[file.string()] = dependency_fingerprint(file);
  return files;
}

// Libraries choose their kernels by the processor's maker and features.
std::string processor_description() {
  std::string text;
  std::ifstream lines("/proc/cpuinfo");
  for (std::string line; std::getline(lines, line) && !line.empty();) {
    for (const char* field : {"model name", "flags", "Features", "CPU part"})
      text += line.starts_with(field) ? line : "";
  }
  return text_fingerprint(text);
}

// Native libraries read these, which Python does not see.
Json library_variables() {
  constexpr std::array kPrefixes{"ATEN_",    "CUBLAS", "CUDA_",   "CUDNN",       "DNNL_", "KMP_",
                                 "LD_",      "MKL_",   "NCCL_",   "NVIDIA_TF32", "OMP_",  "ONEDNN_",
                                 "OPENBLAS", "PYTHON", "PYTORCH", "TORCH"};
  std::map<std::string, std::string> found;
  for (const auto& entry : current_environment()) {
    const std::string& name = entry.first;
    const auto is_prefix = [&](const char* prefix) { return name.starts_with(prefix); };
    if (std::ranges::any_of(kPrefixes, is_prefix) && name != "CUDA_VISIBLE_DEVICES")
      found[name] = text_fingerprint(entry.second);
  }
  return found;
}

// Null if there is no such file.
Json tensor_checksums(const fs::path& file) {
  if (!exists(file)) return {};
  std::string text;
  for (const auto& [key, entry] : index_of(file).entries)
    text +=
        fmt::format("{} {} {} {}\n", key.name, key.sample, to_string(entry.digest.shape), entry.digest.hash);
  const ActivationReader reader(file);
  for (const int64_t sample : reader.samples()) {
    for (const std::string& tap : reader.tap_order()) {
      if (const auto values = is_output(tap) ? reader.warm_up_tap(sample, tap) : std::nullopt)
        text += fmt::format("{}\n", digest_of(*values, false).hash);
    }
  }
  return text_fingerprint(text + json_text(reader.notes()) + json_text(reader.padding()));
}

void add_input_checksums(const InputList& inputs, std::string& text) {
  for (const Input& input : inputs) {
    if (const auto* tensor = std::get_if<InputTensor>(&input.value))
      text += fmt::format("{} {}\n", input.name, digest_of(tensor->values, false).hash);
  }
}

// Collective. An `inputs` function often reads data in native code, so it is called again.
std::string input_checksums(const Execution& execution) {
  const Model& model = execution.model;
  if (execution.run().role != Role::reference ||
      model.test_case->presets.at(model.cell.preset).input_function.empty())
    return "";
  const std::unique_ptr<Subject> subject = model.load(execution.group());
  std::string text;
  for (int64_t sample = 0; execution.group().rank() == 0 && sample < model.test_case->samples; ++sample)
    add_input_checksums(model.single_sample(*subject, sample).inputs, text);
  return text_fingerprint(text);
}

std::string key_of_run(const Execution& execution, const Run* reference, const Json& environment) {
  const Recording& recording = execution.recording;
  const Run& run = execution.run();
  const Case& whole = recording.plan.case_of(run);
  const Case& own = *execution.model.test_case;
  const Json& gpu = environment.at("gpu");
  const auto is_calibrated = [](const auto& entry) { return entry.second.check.rule == Rule::calibrated; };
  const bool sees_mesh =
      run.cell.layout != Layout() || (own.model.python && !own.model.python->setup.empty());
  static const std::string program = dependency_fingerprint("/proc/self/exe");
  Json key{{"run", run.id},
           {"case", reference_text(whole)},
           {"patch", run.cell.patch},
           {"mesh", sees_mesh ? mesh_json(own, run.cell.layout) : Json()},
           {"warm_up", {warm_up_samples(whole), warm_up_shift(whole), warm_up_shift(own)}},
           {"trims", std::ranges::count(whole.matrix.trims, true) > 0},
           {"all_calibrated", run.backward && std::ranges::all_of(own.patches, is_calibrated)},
           {"files", named_files(own, run.cell)},
           {"lockstep", {kVersion, program}},
           {"python", python_environment({&own})},
           {"processor", processor_description()},
           {"gpu", gpu.is_null() ? Json() : Json{gpu.at("name"), environment.at("driver")}},
           {"variables", library_variables()}};
  if (reference != nullptr) key["reference"] = tensor_checksums(recording.run_folder / reference->file);
  if (run.oracle)
    key["oracle"] = tensor_checksums(recording.run_folder / recording.plan.runs[*run.oracle].file);
  return json_text(key);
}

// A built-in family runs in this process.
void add_own_libraries(Fingerprints& dependencies) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(".so") == std::string::npos || line.find('/') == std::string::npos) continue;
    const std::string name = "mapped:" + line.substr(line.find('/'));
    if (!dependencies.contains(name)) dependencies[name] = dependency_fingerprint(name);
  }
}

}  // namespace

bool is_reusable_reference(const Execution& execution) {
  const ModelSpec& model = execution.model.test_case->model;
  return execution.run().role == Role::reference && !model.own_weights && !model.is_script();
}

CachedRun::CachedRun(ReferenceCache& cache, const Execution& execution, const Run* reference,
                     const Json& environment)
    : cache_(cache), execution_(execution) {
  const std::string inputs = input_checksums(execution);
  if (execution.group().rank() == 0) key_ = key_of_run(execution, reference, environment) + inputs;
  Session::take_dependencies();
}

std::optional<Executed> CachedRun::restore() {
  const Recording& recording = execution_.recording;
  const Run& run = execution_.run();
  if (run.role == Role::reference && cache_.options().recomputes_reference) return std::nullopt;
  std::optional<Outcome> outcome;
  if (execution_.group().rank() == 0) {
    const fs::path target = recording.run_folder / run.file;
    const StorageQuota& quota = recording.quota;
    const fs::path file = quota.scratch.empty() ? target : quota.scratch / target.filename();
    outcome = cache_.restore(key_, file, quota.bytes);
    if (outcome && file != target && exists(file)) {
      fs::remove(target);
      fs::create_symlink(file, target);
    }
  }
  if (!on_any_rank(execution_.group(), outcome.has_value())) return std::nullopt;
  execution_.start_clock();
  Executed executed{outcome.value_or(Outcome()), [] {}};
  executed.outcome.seconds = 0;
  executed.outcome.is_cached = true;
  return executed;
}

Executed CachedRun::with_storing(Executed executed) const {
  Fingerprints own = Session::take_dependencies();
  if (!execution_.model.test_case->model.is_python() && execution_.run().role != Role::jitter)
    add_own_libraries(own);
  Fingerprints all;
  for (const std::string& text : execution_.group().gather(json_text(own)))
    merge_dependencies(Json::parse(text).get<Fingerprints>(), all);
  executed.commit = [commit = std::move(executed.commit), &cache = cache_, key = key_, all = std::move(all),
                     outcome = executed.outcome,
                     file = execution_.recording.run_folder / execution_.run().file] {
    commit();
    cache.store(key, all, outcome, file);
  };
  return executed;
}

}  // namespace lockstep
