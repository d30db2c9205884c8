#include "compare/scan_kernel.h"

namespace lockstep {

void scan_avx512(const ScanBlock& block, ScanSums* sums) { scan_blocks(block, sums); }

}  // namespace lockstep
