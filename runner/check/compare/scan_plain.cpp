#include "compare/scan_kernel.h"

namespace lockstep {

void scan_plain(const ScanBlock& block, ScanSums* sums) { scan_blocks(block, sums); }

}  // namespace lockstep
