#include "layers/heads.h"

#include "layers/attention.h"
#include "layers/embeddings.h"
#include "layers/norms.h"
#include "layers/sequence.h"

namespace lockstep {

Qkv project_heads(const Module& module, const QkvNames& names, const Activation& x, int64_t head_dim) {
  const auto& [query, key, value] = names.linears;
  Qkv qkv = module.context().operators.project_qkv({module[query], module[key], module[value]}, x);
  for (Activation& part : qkv) part = split_heads(part, head_dim);
  return qkv;
}

Heads prepare_heads(const Module& module, const HeadSteps& steps, Qkv qkv) {
  return module.context().operators.prepare_heads(module, steps, std::move(qkv));
}

Qkv join_heads(const Module& module, const std::vector<Heads>& streams) {
  return module.context().operators.join_heads(module, streams);
}

Heads prepare_step_by_step(const Module& module, const HeadSteps& steps, Qkv qkv) {
  const auto norm = steps.norm == NormProblem::Kind::rms ? rms_norm : wide_rms_norm;
  for (size_t i = 0; i < steps.names.norms.size(); ++i)
    qkv[i] = rotated(module, norm(module[steps.names.norms[i]], qkv[i], steps.epsilon), steps.rotation);
  return {std::move(qkv)};
}

Qkv join_prepared(const Module& /*module*/, const std::vector<Heads>& streams) {
  if (streams.size() == 1) return streams[0].qkv;
  Qkv joined;
  for (size_t i = 0; i < joined.size(); ++i) {
    std::vector<Activation> parts;
    parts.reserve(streams.size());
    for (const Heads& stream : streams) parts.push_back(stream.qkv[i]);
    joined[i] = join_tokens(parts);
  }
  return joined;
}

Activation rotated(const Module& module, const Activation& x, const Rotation& rotation) {
  if (rotation.kind == Rotation::Kind::neighbours) return rotate_neighbours(module, x, rotation.angles);
  if (rotation.kind == Rotation::Kind::halves) return rotate_halves(module, x, rotation.angles);
  return rotation.kind == Rotation::Kind::pairs ? rotate_pairs(module, x, rotation.turns) : x;
}

Angles local_angles(const Module& module, const Activation& x, const Rotation& rotation) {
  if (rotation.kind == Rotation::Kind::none) return {};
  if (rotation.kind != Rotation::Kind::pairs)
    return {local_rotary_table(module, x, rotation.angles.cos),
            local_rotary_table(module, x, rotation.angles.sin)};
  const at::Tensor parts =
      at::view_as_real(rotary_rows(module, x, rotation.turns, 0)).unsqueeze(1).unsqueeze(0);
  return {parts.select(-1, 0), parts.select(-1, 1)};
}

}  // namespace lockstep
