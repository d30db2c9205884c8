#include "patches/patches.h"

#include "cases/fault_list.h"
#include "layers/linear.h"
#include "patches/batch_invariant.h"
#include "patches/fault_registry.h"
#include "patches/fused_qk_norm_rope_patch.h"

namespace lockstep {

std::vector<std::string> apply_patches(std::vector<std::string> names, Operators& operators) {
  const auto wanted = [&](const char* name) { return std::erase(names, name) > 0; };
  if (wanted("fused_qkv")) operators.project_qkv = fused_qkv();
  if (wanted("fused_attention_entry")) {
    operators.project_qkv = fused_qkv();
    use_fused_qk_norm_rope(operators);
  }
  if (wanted("math_attention")) operators.attend = math_attention;
  if (wanted("batch_invariant")) make_batch_invariant(operators);
  return names;
}

bool inject_fault(std::string_view name, Operators& operators) {
  if (find_fault(name) == nullptr) return false;
  FaultRegistry all;
  for (const auto group : {attention_faults, sequence_faults, ring_faults, linear_faults, norm_faults})
    all.merge(group());
  all.at(name.substr(kFaultPrefix.size()))(operators);
  return true;
}

}  // namespace lockstep
