#include "history/run_files.h"

#include <set>

#include "plan/file_name.h"

namespace lockstep {

std::vector<RunFile> reference_files(const RunRecord& record) {
  std::vector<RunFile> files;
  std::set<std::string> seen;
  for (const CombinationRecord& each : record.combinations) {
    const auto add = [&](DType dtype, const std::filesystem::path& neighbour) {
      Cell cell = each.cell;
      cell.dtype = dtype;
      std::string id = yardstick_id(Role::reference, each.case_name, cell);
      if (!seen.insert(id).second) return;
      const std::filesystem::path name = std::filesystem::path(activation_file_name(id)).filename();
      files.push_back({std::move(id), neighbour.parent_path() / name, &each});
    };
    if (each.twin && each.twin->activations) add(DType::float32, *each.twin->activations);
    if (each.reference) add(each.cell.dtype, *each.reference);
  }
  return files;
}

}  // namespace lockstep
