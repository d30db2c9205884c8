#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

// The list of planted faults: deliberate bugs that a case can enable as patches. The list needs no LibTorch,
// so cases can be checked and planned without it.
namespace lockstep {

inline constexpr std::string_view kFaultPrefix = "fault.";

struct Fault {
  // What a cell needs for the fault to have an effect. Other cells are skipped.
  enum class Needs : uint8_t { nothing, tp, ulysses, sp, ring, split_tokens, batch, half_precision };

  std::string_view name;
  Needs needs = Needs::nothing;
  // A further condition on the model or its inputs, as text for the user. It can't be checked before a run.
  std::string_view shows_with;
};

inline constexpr auto kFaults = [] {
  using enum Fault::Needs;
  return std::to_array<Fault>({
      {"fault.mask_not_interleaved", ulysses, "a padded prompt"},
      {"fault.padding_attended", nothing, "a padded prompt"},
      {"fault.first_sample_mask", batch, "prompts of different lengths in one batch"},
      {"fault.sample_leak", batch},
      {"fault.stale_last_token", nothing, "a last token that is not padding"},
      {"fault.softmax_scale", nothing},

      {"fault.positions_restart", split_tokens, "rotary positions"},
      {"fault.positions_striped", ulysses, "rotary positions"},
      {"fault.text_counted_per_rank", split_tokens, "a text stream of its own"},
      {"fault.keys_not_gathered", sp},
      {"fault.heads_permuted", ulysses},
      {"fault.token_shards_permuted", split_tokens},
      {"fault.remainder_dropped", split_tokens, "a token count that the ranks don't divide"},

      {"fault.ring_unweighted", ring},
      {"fault.ring_masked_block_weighted", ring, "a rank whose keys are all padding"},
      {"fault.ring_mask_not_rotated", ring, "a padded prompt"},
      {"fault.ring_block_skipped", ring},

      {"fault.bias_on_every_rank", tp, "a row-split linear that has a bias"},
      {"fault.missing_all_reduce", tp},
      {"fault.doubled_all_reduce", tp},
      {"fault.packed_split_contiguous", tp, "a packed projection"},
      {"fault.ranks_permuted", tp, "a text input projection"},
      {"fault.replica_drift", tp},
      {"fault.first_sample_timestep", batch, "a timestep for each sample"},
      {"fault.samples_swapped", batch},
      {"fault.linear_scale", nothing},
      {"fault.half_accumulator", half_precision, "a linear with thousands of inputs"},

      {"fault.norm_over_shard", tp},
      {"fault.norm_epsilon", nothing},
      {"fault.head_norm_epsilon", nothing},
  });
}();

// Null if no fault has this name.
inline const Fault* find_fault(std::string_view name) {
  const auto* found = std::ranges::find(kFaults, name, &Fault::name);
  return found == kFaults.end() ? nullptr : found;
}

}  // namespace lockstep
