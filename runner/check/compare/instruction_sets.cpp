#include "compare/instruction_sets.h"

namespace lockstep {

const std::vector<InstructionSet>& instruction_sets() {
  static const std::vector<InstructionSet> available = [] {
    std::vector<InstructionSet> sets{{"plain", scan_plain}};
#ifdef __x86_64__
    // Every processor with AVX2 has F16C.
    if (__builtin_cpu_supports("avx2")) sets.push_back({"avx2", scan_avx2});
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq"))
      sets.push_back({"avx512", scan_avx512});
#endif
    return sets;
  }();
  return available;
}

}  // namespace lockstep
