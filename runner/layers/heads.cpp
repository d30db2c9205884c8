#include "layers/heads.h"

#include "layers/attention.h"

namespace lockstep {

Qkv project_heads(const Module& module, const QkvNames& names, const Activation& x, int64_t head_dim) {
  const auto& [query, key, value] = names.linears;
  Qkv qkv = module.context().operators.project_qkv({module[query], module[key], module[value]}, x);
  for (Activation& part : qkv) part = split_heads(part, head_dim);
  return qkv;
}

Qkv normalise_heads(const Module& module, const QkvNames& names, Qkv qkv, Norm norm, double epsilon) {
  for (size_t i = 0; i < names.norms.size(); ++i) qkv[i] = norm(module[names.norms[i]], qkv[i], epsilon);
  return qkv;
}

}  // namespace lockstep
