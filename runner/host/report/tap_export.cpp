#include "report/tap_export.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "core/error.h"
#include "explain/tap_grid.h"
#include "store/activation_file.h"

namespace lockstep {
namespace {

// `rows` are the variant's figures. They list every tap, whichever tensors were stored.
std::string why_not_stored(const TapExport& wanted, const ActivationReader& file,
                           const std::vector<TapRow>& rows) {
  const auto row = std::ranges::find_if(
      rows, [&](const TapRow& each) { return each.tap == wanted.tap && each.sample == wanted.sample; });
  if (row == rows.end() && std::ranges::count(rows, wanted.tap, &TapRow::tap) > 0)
    return fmt::format("'{}' has no sample {}", wanted.tap, wanted.sample);
  if (row == rows.end() && std::ranges::count(file.tap_order(), wanted.tap) == 0) {
    const auto distance = [&](const TapRow& each) { return edit_distance(wanted.tap, each.tap); };
    const auto nearest = std::ranges::min_element(rows, {}, distance);
    return fmt::format("there is no tap '{}'{}", wanted.tap,
                       nearest == rows.end() ? "" : fmt::format("; the nearest is '{}'", nearest->tap));
  }
  const std::string tensor =
      fmt::format("the {}'s '{}' of sample {}", wanted.side, wanted.tap, wanted.sample);
  if (file.is_thinned()) return tensor + " was not stored; run again with `store: all` in the case";
  if (wanted.rank) {
    return fmt::format(
        "{} has no piece of rank {}; pieces are stored, under the first sample of their batch, only for a "
        "tap "
        "that is unaligned or whose replicas differ",
        tensor, *wanted.rank);
  }
  if (row != rows.end() && wanted.side == "variant" && row->state != TapState::missing)
    return tensor + " could not be assembled; give a rank to get that rank's piece";
  return tensor + " was not computed";
}

Array read_exported_tap(const ComparedFiles& files, const TapExport& wanted) {
  std::optional<std::filesystem::path> path = files.oracle;
  if (wanted.side != "oracle") path = wanted.side == "variant" ? files.variant : files.reference;
  if (!path) throw InputError({}, "this combination has no oracle");
  const ActivationReader file(*path);
  std::optional<Array> values = wanted.rank ? file.rank_piece(*wanted.rank, wanted.sample, wanted.tap)
                                            : file.tap(wanted.sample, wanted.tap);
  if (!values) throw InputError({}, why_not_stored(wanted, file, ActivationReader(files.variant).figures()));
  return std::move(*values);
}

}  // namespace

Array load_exported_tap(const std::filesystem::path& run_folder, const CombinationRecord& combination,
                        const TapExport& wanted) {
  if (wanted.rank && wanted.side != "variant") throw InputError({}, "only the variant has pieces by rank");
  if (wanted.twin && !combination.twin) throw InputError({}, combination.id + " has no float32 twin");
  const std::optional<ComparedFiles> files = find_compared_files(run_folder, combination, wanted.twin);
  if (!files) {
    throw InputError({}, fmt::format("the run has no activation files of {}, whose status is {}",
                                     combination.id, name_of(combination.verdict.status)));
  }
  try {
    return read_exported_tap(*files, wanted);
  } catch (const InputError&) {
    throw;
  } catch (const std::runtime_error& damaged) {
    throw InputError({}, damaged.what());
  }
}

}  // namespace lockstep
