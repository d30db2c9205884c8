#pragma once

// Expands a case's matrix into cells.

#include <vector>

#include "cases/case.h"

namespace lockstep {

// The number of cells before `exclude`. It is a double because the product can overflow an integer.
double cell_count(const Matrix& matrix);
// The cells that are not excluded. The preset varies slowest, then the seed, and the layout fastest.
std::vector<Cell> cells_of(const Matrix& matrix);
int64_t largest_batch_of(const Matrix& matrix);

}  // namespace lockstep
