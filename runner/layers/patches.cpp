#include "layers/patches.h"

#include "layers/linear.h"

namespace lockstep {

bool apply_patch(std::string_view name, Operators& operators) {
  if (name == "fused_qkv") {
    operators.project_qkv = fused_qkv();
  } else if (name == "math_attention") {
    operators.attend = math_attention;
  } else {
    return false;
  }
  return true;
}

}  // namespace lockstep
