#include "layers/sequence.h"

#include <algorithm>

#include "layers/collectives.h"
#include "layers/tensors.h"

namespace lockstep {
namespace {

using TokenSpread = Tokens::Spread;

bool is_spread(const Activation& x, TokenSpread spread) { return x.tokens && x.tokens->spread == spread; }

bool splits_between_regions(const Mesh& mesh, const Activation& x) {
  return mesh.layout().tp_sequence && is_spread(x, TokenSpread::sequence);
}

Activation with_spread(const Activation& x, TokenSpread spread, at::Tensor values) {
  Activation result = x.with(std::move(values));
  result.tokens = Tokens{x.token_layout().segments, spread};
  return result;
}

PositionsByRank kept_by_tp(const Mesh& mesh, const Activation& x) {
  return [&](int peer) { return x.token_layout().kept_by_tp(mesh, peer); };
}

}  // namespace

Activation shard_tokens(const Mesh& mesh, const Activation& x) {
  TORCH_CHECK(is_spread(x, TokenSpread::whole), "shard_tokens() needs tokens that are not sharded yet");
  Activation part = with_spread(x, TokenSpread::sequence, x.values);
  part.values = rows_for(mesh, part, x.values, x.token_axis());
  return leave_tp_region(mesh, part);
}

Activation gather_tokens(Mesh& mesh, const Activation& x) {
  if (is_spread(x, TokenSpread::whole)) return x;
  const Activation part = enter_tp_region(mesh, x);
  const PositionsByRank held = [&](int peer) { return part.token_layout().held_in_sequence(mesh, peer); };
  return with_spread(x, TokenSpread::whole,
                     gather_in_order(mesh, Axis::sequence, part.values, x.token_axis(), held));
}

Activation enter_tp_region(Mesh& mesh, const Activation& x) {
  if (!is_spread(x, TokenSpread::sequence_and_tp)) return x;
  return with_spread(x, TokenSpread::sequence,
                     gather_in_order(mesh, Axis::tp, x.values, x.token_axis(), kept_by_tp(mesh, x)));
}

Activation leave_tp_region(const Mesh& mesh, const Activation& x) {
  if (!splits_between_regions(mesh, x)) return x;
  const std::vector<Range> kept = x.token_layout().kept_by_tp(mesh, mesh.index(Axis::tp));
  return with_spread(x, TokenSpread::sequence_and_tp, take(x.values, x.token_axis(), kept));
}

Activation reduce_from_tp_region(Mesh& mesh, const Activation& partial) {
  if (!splits_between_regions(mesh, partial)) return partial.with(all_reduce(mesh, Axis::tp, partial.values));
  return with_spread(
      partial, TokenSpread::sequence_and_tp,
      reduce_scatter(mesh, Axis::tp, partial.values, partial.token_axis(), kept_by_tp(mesh, partial)));
}

at::Tensor rows_for(const Mesh& mesh, const Activation& x, const at::Tensor& table, int64_t axis) {
  const Tokens& tokens = x.token_layout();
  TORCH_CHECK(table.size(axis) == tokens.total(), "a table of ", table.size(axis), " rows does not fit ",
              tokens.total(), " tokens");
  return take(table, axis, tokens.held(mesh));
}

Activation join_tokens(const std::vector<Activation>& streams) {
  Tokens tokens{{}, streams.at(0).token_layout().spread};
  std::vector<at::Tensor> values;
  for (const Activation& stream : streams) {
    TORCH_CHECK(is_spread(stream, tokens.spread), "only streams with the same token sharding can be joined");
    std::ranges::copy(stream.token_layout().segments, std::back_inserter(tokens.segments));
    values.push_back(stream.values);
  }
  Activation joined = streams[0].with(at::cat(values, streams[0].token_axis()));
  joined.tokens = std::move(tokens);
  return joined;
}

Activation segments_of(const Mesh& mesh, const Activation& joined, Range segments) {
  const Tokens& all = joined.token_layout();
  const std::vector<Range> held = all.held(mesh);
  const int64_t start = total_size({held.begin(), held.begin() + segments.begin});
  const int64_t length = total_size({held.begin() + segments.begin, held.begin() + segments.end});
  Activation stream = joined.with(joined.values.narrow(joined.token_axis(), start, length));
  stream.tokens =
      Tokens{{all.segments.begin() + segments.begin, all.segments.begin() + segments.end}, all.spread};
  return stream;
}

Activation compact_tokens(Mesh& mesh, const Activation& x, const at::Tensor& mask) {
  const auto [is_padding, sources] = mask.logical_not().to(at::kByte).sort(/*stable=*/true, 1, false);
  const at::Tensor local_sources = rows_for(mesh, x, sources, 1).unsqueeze(-1).expand_as(x.values);
  const at::Tensor moved = gather_tokens(mesh, x).values.gather(1, local_sources);
  return x.with(moved.masked_fill(rows_for(mesh, x, is_padding, 1).to(at::kBool).unsqueeze(-1), 0));
}

}  // namespace lockstep
