// Injected faults in sequence parallelism.
#include <algorithm>

#include "layers/sequence.h"
#include "patches/fault_registry.h"

namespace lockstep {
namespace {

bool has_split_tokens(const Module& module, const Qkv& qkv) {
  return qkv[1].token_layout().spread != Tokens::Spread::whole && module.mesh().degree(Axis::sequence) > 1;
}

// The range of each segment within all tokens.
std::vector<Range> segment_ranges(const Tokens& tokens) {
  std::vector<Range> ranges;
  ranges.reserve(tokens.segments.size());
  for (const Segment& segment : tokens.segments)
    ranges.push_back(Range{0, segment.extent}.shifted(ranges.empty() ? 0 : ranges.back().end));
  return ranges;
}

// [batch, all tokens]: true within `ranges`.
at::Tensor mask_of_ranges(const Activation& keys, const std::vector<Range>& ranges) {
  at::Tensor mask = keys.values.new_zeros({keys.values.size(0), keys.token_layout().total()}, at::kBool);
  for (const Range& range : ranges) mask.narrow(1, range.begin, range.size()).fill_(true);
  return mask;
}

at::Tensor both_masks(const at::Tensor& allowed, const at::Tensor& mask) {
  return mask.defined() ? allowed.logical_and(mask) : allowed;
}

// Every rank counts its tokens' positions from zero.
void positions_restart(Operators& operators) {
  wrap_step(operators.rotary_positions, [](const auto& correct, const Mesh& mesh, const Tokens& tokens) {
    std::vector<Range> positions = correct(mesh, tokens);
    const std::vector<Range> segments = segment_ranges(tokens);
    for (size_t i = 0; i < std::min(positions.size(), segments.size()); ++i)
      positions[i] = Range{0, positions[i].size()}.shifted(segments[i].begin);
    return positions;
  });
}

// The all-to-all leaves the tokens as [rank, token], and the positions are laid out as [token, rank].
void positions_striped(Operators& operators) {
  wrap_step(operators.rotary_positions, [](const auto& correct, const Mesh& mesh, const Tokens& tokens) {
    if (tokens.spread == Tokens::Spread::whole) return correct(mesh, tokens);
    std::vector<Range> positions;
    for (const Range& segment : segment_ranges(tokens)) {
      for (int64_t at = segment.begin + mesh.index(Axis::sequence); at < segment.end;
           at += mesh.degree(Axis::sequence))
        positions.push_back({at, at + 1});
    }
    return positions;
  });
}

// Every rank has the whole text, and the copies are gathered as if they were shards. The shortest segment is
// assumed to be the text.
void text_counted_per_rank(Operators& operators) {
  wrap_step(operators.attend_heads, [](const auto& correct, const Module& module, Qkv qkv, at::Tensor mask) {
    const std::vector<Range> segments = segment_ranges(qkv[1].token_layout());
    if (!has_split_tokens(module, qkv) || segments.size() < 2) return correct(module, qkv, mask);
    const Mesh& mesh = module.mesh();
    const auto text = std::ranges::min_element(segments, {}, &Range::size);
    const Range text_segment = Range{0, 1}.shifted(text - segments.begin());
    for (int copy = 1; copy < mesh.degree(Axis::sequence); ++copy) {
      for (Activation& part : qkv) part = join_tokens({part, segments_of(mesh, part, text_segment)});
      if (mask.defined()) mask = at::cat({mask, mask.narrow(1, text->begin, text->size())}, 1);
    }
    return segments_of(mesh, correct(module, qkv, mask), {0, std::ssize(segments)});
  });
}

// A rank's queries attend only to its own keys.
void keys_not_gathered(Operators& operators) {
  wrap_step(operators.attend_heads,
            [](const auto& correct, const Module& module, const Qkv& qkv, const at::Tensor& mask) {
              const at::Tensor own = mask_of_ranges(qkv[1], qkv[1].token_layout().held(module.mesh()));
              return correct(module, qkv, both_masks(own, mask));
            });
}

// The all-to-all that restores the heads concatenates them rotated by one rank.
void heads_permuted(Operators& operators) {
  wrap_step(operators.attend_heads,
            [](const auto& correct, const Module& module, const Qkv& qkv, const at::Tensor& mask) {
              Activation result = correct(module, qkv, mask);
              if (!has_split_tokens(module, qkv)) return result;
              const int64_t group = result.values.size(kHeadAxis) / module.mesh().degree(Axis::ulysses);
              return result.with(result.values.roll(-group, kHeadAxis));
            });
}

// Each rank receives the attention output for the next rank's tokens.
void token_shards_permuted(Operators& operators) {
  wrap_step(operators.attend_heads, [](const auto& correct, const Module& module, const Qkv& qkv,
                                       const at::Tensor& mask) {
    Activation result = correct(module, qkv, mask);
    if (!has_split_tokens(module, qkv)) return result;
    Mesh& mesh = module.mesh();
    const at::Tensor whole = gather_tokens(mesh, result).values;
    std::vector<at::Tensor> rolled;
    for (const Range& segment : segment_ranges(result.token_layout())) {
      const int64_t shard = split_range(segment.size(), mesh.degree(Axis::sequence), 0).size();
      rolled.push_back(whole.narrow(kTokenAxis, segment.begin, segment.size()).roll(-shard, kTokenAxis));
    }
    return result.with(rows_for(mesh, result, at::cat(rolled, kTokenAxis), kTokenAxis));
  });
}

// Each rank takes floor(tokens / ranks) tokens. The remainder is not attended to, and its output stays zero.
void remainder_dropped(Operators& operators) {
  wrap_step(operators.attend_heads,
            [](const auto& correct, const Module& module, const Qkv& qkv, const at::Tensor& mask) {
              if (!has_split_tokens(module, qkv)) return correct(module, qkv, mask);
              std::vector<Range> segments = segment_ranges(qkv[1].token_layout());
              for (Range& segment : segments)
                segment.end -= segment.size() % module.mesh().degree(Axis::sequence);
              const at::Tensor kept = mask_of_ranges(qkv[1], segments);
              const Activation result = correct(module, qkv, both_masks(kept, mask));
              const at::Tensor dropped = rows_for(module.mesh(), result, kept, kTokenAxis).logical_not();
              return result.with(result.values.masked_fill(dropped.unsqueeze(-1).unsqueeze(-1), 0));
            });
}

}  // namespace

FaultRegistry sequence_faults() {
  return {{"positions_restart", positions_restart},
          {"positions_striped", positions_striped},
          {"text_counted_per_rank", text_counted_per_rank},
          {"keys_not_gathered", keys_not_gathered},
          {"heads_permuted", heads_permuted},
          {"token_shards_permuted", token_shards_permuted},
          {"remainder_dropped", remainder_dropped}};
}

}  // namespace lockstep
