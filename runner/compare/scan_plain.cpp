#include "compare/scan_kernel.h"

namespace lockstep {

ScanSums scan_plain(const ScanBlock& block) { return scan_block(block); }

}  // namespace lockstep
