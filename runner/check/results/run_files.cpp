#include "results/run_files.h"

#include <set>

#include "plan/file_name.h"

namespace lockstep {
namespace {

// The file is in the same folder as that of `run`, which may be a shard's.
RunFile reference_or_oracle(Role role, const RunFile& run) {
  Cell cell = run.combination->cell;
  cell.dtype = run.dtype;
  const std::string id =
      reference_run_id(role, run.combination->reference_case_name(), cell, run.combination->backward);
  const std::filesystem::path name = std::filesystem::path(activation_file_name(id)).filename();
  return {id, run.file.parent_path() / name, run.combination, run.dtype};
}

}  // namespace

std::vector<RunFile> reference_files(const RunRecord& record) {
  std::vector<RunFile> files;
  std::set<std::string> seen;
  for (const CombinationRecord& each : record.combinations) {
    const auto add = [&](DType dtype, const std::string& neighbour) {
      RunFile reference = reference_or_oracle(Role::reference, {"", neighbour, &each, dtype});
      if (seen.insert(reference.id).second) files.push_back(std::move(reference));
    };
    if (each.twin && each.twin->activations) add(DType::float32, *each.twin->activations);
    if (each.reference) add(each.cell.dtype, *each.reference);
  }
  return files;
}

std::vector<RunFile> compared_files(const RunRecord& record) {
  std::vector<RunFile> files = reference_files(record);
  std::set<std::string> seen;
  for (const CombinationRecord& each : record.combinations) {
    const auto add = [&](const std::string& id, const std::optional<std::string>& file, DType dtype) {
      if (seen.insert(id).second) files.push_back({id, file.value_or(""), &each, dtype});
    };
    if (each.twin) add(each.twin->id, each.twin->activations, DType::float32);
    if (each.verdict.status != Status::skipped) add(each.id, each.activations, each.cell.dtype);
  }
  return files;
}

std::filesystem::path oracle_file(const RunFile& run) { return reference_or_oracle(Role::oracle, run).file; }

}  // namespace lockstep
