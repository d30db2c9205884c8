#pragma once

#include <string>
#include <vector>

#include "compare/figures.h"
#include "formats/h5.h"

// Stores TapRows as one HDF5 compound dataset with named columns.
namespace lockstep {

void write_figure_table(hid_t group, const std::string& name, const std::vector<TapRow>& rows);
// Verifies the checksum, and ignores unknown columns.
std::vector<TapRow> read_figure_table(hid_t dataset);

}  // namespace lockstep
