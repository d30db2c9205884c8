#pragma once

// `lockstep trace --export`: one stored tensor, for readers that have no HDF5 library.

#include <filesystem>
#include <optional>
#include <string>

#include "core/array.h"
#include "results/run_record.h"

namespace lockstep {

struct TapExport {
  // The exact name.
  std::string tap;
  // "variant", "reference" or "oracle".
  std::string side = "variant";
  int64_t sample = 0;
  // Selects this rank's piece of the variant instead of the whole tap.
  std::optional<int> rank;
  bool twin = false;
};

// Throws InputError with the reason if the run does not have that tensor.
Array load_exported_tap(const std::filesystem::path& run_folder, const CombinationRecord& combination,
                        const TapExport& wanted);

}  // namespace lockstep
