#include "layers/attention.h"

#include "layers/collectives.h"
#include "layers/heads.h"
#include "layers/ring.h"
#include "layers/sequence.h"

namespace lockstep {
namespace {

// Restricts `held_at`, which takes a `sequence` index, to the ranks along `axis` through index `from`.
PositionsByRank along(const Mesh& mesh, Axis axis, int from, const PositionsByRank& held_at) {
  return [&mesh, axis, from, held_at](int peer) { return held_at(mesh.sequence_index(axis, peer, from)); };
}

at::Tensor attend_locally(const Operators& operators, AttentionProblem problem,
                          const std::vector<Range>& keys) {
  if (problem.queries.numel() == 0) return problem.queries;
  if (problem.key_mask.defined()) problem.key_mask = operators.mask_for_keys(problem.key_mask, keys);
  return operators.attend(problem).output;
}

at::Tensor attend_across_ranks(const Module& module, const Tokens& tokens, AttentionProblem problem) {
  Mesh& mesh = module.mesh();
  const int here = mesh.index(Axis::sequence);
  const PositionsByRank own = [&](int index) { return tokens.held_in_sequence(mesh, index); };
  // After the all-to-all, a rank holds the tokens of its whole Ulysses group, in rank order.
  const PositionsByRank after_ulysses = [&](int index) {
    return positions_of(mesh, Axis::ulysses, along(mesh, Axis::ulysses, index, own));
  };

  const int groups = mesh.degree(Axis::ulysses);
  const Counts heads(groups, problem.queries.size(kHeadAxis) / groups);
  const Counts lengths = extents_of(mesh, Axis::ulysses, along(mesh, Axis::ulysses, here, own));
  for (at::Tensor* tensor : {&problem.queries, &problem.keys, &problem.values}) {
    *tensor = all_to_all(mesh, Axis::ulysses, *tensor, kHeadAxis, heads, kTokenAxis, lengths);
  }

  at::Tensor output;
  if (mesh.degree(Axis::ring) > 1) {
    output = ring_attention(module, problem, along(mesh, Axis::ring, here, after_ulysses));
  } else {
    const PositionsByRank peers = along(mesh, Axis::sp, here, after_ulysses);
    for (at::Tensor* tensor : {&problem.keys, &problem.values}) {
      *tensor = all_gather(mesh, Axis::sp, *tensor, kTokenAxis, extents_of(mesh, Axis::sp, peers));
    }
    output = attend_locally(module.context().operators, problem, positions_of(mesh, Axis::sp, peers));
  }
  return all_to_all(mesh, Axis::ulysses, output, kTokenAxis, lengths, kHeadAxis, heads);
}

}  // namespace

Activation split_heads(const Activation& x, int64_t head_dim) {
  Activation heads = x.with(x.values.unflatten(-1, {x.values.size(-1) / head_dim, head_dim}));
  if (heads.channels) {
    heads.channels->extent /= head_dim;
    for (Range& range : heads.channels->held) range = {range.begin / head_dim, range.end / head_dim};
  }
  return heads;
}

Activation distributed_attention(const Module& module, const Qkv& qkv, const at::Tensor& key_mask) {
  const auto& [queries, keys, values] = qkv;
  const Tokens& tokens = keys.token_layout();
  const Operators& operators = module.context().operators;
  const AttentionProblem problem{queries.values, keys.values, values.values, key_mask};
  return queries.with(tokens.spread == Tokens::Spread::whole
                          ? attend_locally(operators, problem, {{0, tokens.total()}})
                          : attend_across_ranks(module, tokens, problem));
}

Activation attention(const Module& module, const Qkv& qkv, const at::Tensor& key_mask) {
  const Qkv probed{module.probe("queries", qkv[0]), module.probe("keys", qkv[1]),
                   module.probe("values", qkv[2])};
  const Activation heads =
      module.probe("attended", module.context().operators.attend_heads(module, probed, key_mask));
  Activation merged = heads.with(heads.values.flatten(kHeadAxis));
  if (merged.channels) {
    const int64_t head_dim = heads.values.size(-1);
    merged.channels->extent *= head_dim;
    for (Range& range : merged.channels->held) range = {range.begin * head_dim, range.end * head_dim};
  }
  return merged;
}

std::array<Activation, 2> joint_attention(const Module& module, const Heads& first, const Heads& second,
                                          const at::Tensor& key_mask) {
  const Activation attended = attention(module, join_heads(module, {first, second}), key_mask);
  const int64_t border = std::ssize(first.qkv[0].token_layout().segments);
  const int64_t end = std::ssize(attended.token_layout().segments);
  return {segments_of(module.mesh(), attended, {0, border}),
          segments_of(module.mesh(), attended, {border, end})};
}

}  // namespace lockstep
