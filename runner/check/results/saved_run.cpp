#include "results/saved_run.h"

#include "core/error.h"
#include "results/run_paths.h"
#include "results/shards.h"

namespace lockstep {

SavedRun load_run(const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (!fs::exists(path, error))
    throw InputError({path.string()}, error ? "it cannot be read: " + error.message() : "no such run");
  if (!fs::is_directory(path)) {
    if (path.filename() != RunPaths{}.record()) throw InputError({path.string()}, "it is not a run folder");
    return load_run(path.has_parent_path() ? path.parent_path() : ".");
  }
  const RunPaths paths{path};
  const bool has_begun = fs::exists(paths.fingerprints(), error);
  if (const std::vector<fs::path> shards = shard_folders(path); !shards.empty()) {
    if (has_begun) throw InputError({path.string()}, "it holds both a run and shards; move one of them away");
    return merge_shards(shards, path);
  }
  if (!fs::exists(paths.record(), error) && !error) {
    throw InputError({path.string()},
                     has_begun ? "its run has not ended; if it was killed, finish it with `run --resume`"
                               : "it is not the folder of a run: it has no run.json and no shards");
  }
  return {path, read_run_record(path)};
}

}  // namespace lockstep
