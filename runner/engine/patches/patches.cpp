#include "patches/patches.h"

#include "layers/linear.h"
#include "patches/batch_invariant.h"
#include "patches/fused_qk_norm_rope_patch.h"

namespace lockstep {

std::vector<std::string> apply_patches(std::vector<std::string> names, Operators& operators) {
  const auto wanted = [&](const char* name) { return std::erase(names, name) > 0; };
  if (wanted("fused_qkv")) operators.project_qkv = fused_qkv();
  if (wanted("fused_attention_entry")) {
    operators.project_qkv = fused_qkv();
    fuse_attention_entry(operators);
  }
  if (wanted("math_attention")) operators.attend = math_attention;
  if (wanted("batch_invariant")) make_batch_invariant(operators);
  return names;
}

}  // namespace lockstep
