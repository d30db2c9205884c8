#include "compare/scaled_kernel.h"
#include "compare/scan_kernel.h"

namespace lockstep {

void scan_avx2(const ScanBlock& block, ScanSums* sums) { scan_blocks(block, sums); }

const ScaledScans kScaledAvx2{scan_columns, scan_row};

}  // namespace lockstep
