#pragma once

#include <string>
#include <vector>

#include "compare/figures.h"
#include "formats/h5.h"

namespace lockstep {

// One compound dataset with named columns and a row for each TapRow.
void write_figure_table(hid_t group, const std::string& name, const std::vector<TapRow>& rows);
// Verified against its checksum. Columns that it doesn't know are passed over.
std::vector<TapRow> read_figure_table(hid_t dataset);

}  // namespace lockstep
