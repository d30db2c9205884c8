#include "results/prune.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "os/file_io.h"
#include "results/scratch.h"
#include "store/activation_file.h"
#include "store/activation_index.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// Empty unless `file` is a link into a scratch folder.
fs::path link_target(const fs::path& file) {
  return is_link_to_scratch(file) ? fs::read_symlink(file) : fs::path();
}

TensorDigests all_digests(const ActivationIndex& index) {
  TensorDigests digests;
  for (const auto& [key, entry] : index.entries) {
    TensorDigest& digest = digests[key] = entry.digest;
    // The file was written without a storage limit, so it has no sketches yet.
    if (!index.has_digests && index.role == "reference" && key.kind == TensorKey::Kind::tap)
      digest.sketch = sketch_of(read_tensor(index, key));
  }
  return digests;
}

}  // namespace

void prune_file(const fs::path& file, const std::set<TensorKey>& kept) {
  const fs::path target = link_target(file);
  const ActivationIndex index = index_of(file);
  ActivationWriter pruned(file, index.combination, index.role);
  for (const auto& [sample, arguments] : index.plain_inputs)
    pruned.add_plain_inputs(sample, Json::parse(arguments));
  for (const auto& [key, entry] : index.entries) {
    if (entry.is_kept && key.kind == TensorKey::Kind::tap && kept.contains(key))
      pruned.add_tap(key.sample, key.name, read_tensor(index, key));
  }
  {
    const ActivationReader reader(file);
    if (const Json padding = reader.padding(); !padding.is_null()) pruned.add_padding(padding);
    if (const Json notes = reader.notes(); !notes.is_null()) pruned.add_notes(notes);
  }
  pruned.add_digests(to_json(all_digests(index)));
  pruned.mark_thinned();
  pruned.commit(index.tap_order, {});
  if (!target.empty()) fs::remove(target);
}

void move_from_scratch(const fs::path& file) {
  const fs::path target = link_target(file);
  if (target.empty()) return;
  const fs::path partial = file.string() + ".partial";
  std::error_code error;
  // A hard link avoids the copy if both folders are on one file system.
  fs::remove(partial);
  fs::create_hard_link(target, partial, error);
  if (error) fs::copy_file(target, partial, error);
  if (!error && fsync(open_file(partial, O_WRONLY).get()) != 0) error.assign(errno, std::generic_category());
  if (error) {
    fs::remove(partial);
    throw std::runtime_error(fmt::format("cannot write {}: {}", file.string(), error.message()));
  }
  fs::rename(partial, file);
  fs::remove(target);
}

}  // namespace lockstep
