#include "compare/scan_kernel.h"

namespace lockstep {

ScanSums scan_avx2(const ScanBlock& block) { return scan_block(block); }

}  // namespace lockstep
