#include "taps/manifest.h"

#include <cstring>
#include <stdexcept>
#include <type_traits>

namespace lockstep {
namespace {

// Lists the fields of each type, for both encoding and decoding.
void fields(auto& pass, Manifest& value) { pass.all(value.done, value.pieces); }
void fields(auto& pass, PieceLabel& value) {
  pass.all(value.name, value.samples, value.placement, value.dtype, value.shape, value.hash,
           value.has_varied_rows);
}
void fields(auto& pass, ShardCommand& value) { pass.all(value.kind, value.taps, value.request); }
void fields(auto& pass, ShardRequest& value) {
  auto& [tap, sample, where, expected, centre, own] = value;
  pass.all(tap, sample, where.stored, where.measured, where.shards, expected, centre, own);
}
void fields(auto& pass, SampleShard& value) {
  pass.all(value.rank, value.axes, value.replica, value.replicas);
}
void fields(auto& pass, Pass& value) {
  auto& [kind, tolerance, with_median, compares_bits, largest, clusters, weights, elements] = value;
  pass.all(kind, tolerance, with_median, compares_bits, largest, clusters, weights, elements);
}
void fields(auto& pass, PassSums& value) {
  auto& [figures, differences, zero_differences, sampled, differing_bits, first_differing, rows, unscaled,
         by_cluster, columns, octave_mask, octaves, largest_noise, largest_error] = value;
  pass.all(figures, differences, zero_differences, sampled, differing_bits, first_differing, rows, unscaled,
           by_cluster, columns, octave_mask, octaves, largest_noise, largest_error);
}
void fields(auto& pass, Placement& value) {
  pass.all(value.sample_axis, value.shards, value.padded, value.spreads, value.stage);
}
void fields(auto& pass, Spread& value) {
  pass.all(value.kind, value.axis, value.segments, value.order, value.replicated_segments);
}
void fields(auto& pass, Shard& value) { pass.all(value.axis, value.extent, value.held); }
void fields(auto& pass, PaddedAxis& value) { pass.all(value.axis, value.segments); }
void fields(auto& pass, Segment& value) {
  pass.all(value.extent, value.trimmed, value.lengths, value.pads_first);
}
void fields(auto& pass, TapResult& value) { pass.all(value.rows, value.shard_map); }
void fields(auto& pass, JudgedRows& value) {
  pass.all(value.rows, value.ranks, value.are_mapped, value.is_inferred, value.is_partial_sum, value.doubt,
           value.dtype, value.has_filler);
}
void fields(auto& pass, TapRow& value) {
  auto& [tap, sample, state, reference_shape, variant_shape, figures, note, inferred] = value;
  pass.all(tap, sample, state, reference_shape, variant_shape, figures, note, inferred);
}
void fields(auto& pass, ShardMap& value) {
  auto& [samples, shape, placement, holders, later_terms, scale] = value;
  pass.all(samples, shape, placement, holders, later_terms, scale);
}
void fields(auto& pass, ListedParameter& value) {
  auto& [names, shape, has_gradient, has_update, was_called, is_in_leaf, summed_axes, averaged_over] = value;
  pass.all(names, shape, has_gradient, has_update, was_called, is_in_leaf, summed_axes, averaged_over);
}
void fields(auto& pass, RankRegion& value) { pass.all(value.rank, value.region); }

// Walks a value and hands its plain parts to `copy`, which reads them or writes them.
template <typename Copy>
struct Walk {
  Copy copy;

  void all(auto&... values) { (one(values), ...); }

  template <typename T>
  void one(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      copy(&value, sizeof(value));
    } else if constexpr (requires { value.resize(0); }) {
      size_t size = value.size();
      one(size);
      value.resize(size);
      if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
        if (size > 0) copy(value.data(), size * sizeof(typename T::value_type));
      } else {
        for (auto& element : value) one(element);
      }
    } else if constexpr (requires { value.has_value(); }) {
      bool is_there = value.has_value();
      one(is_there);
      if (is_there) one(value ? *value : value.emplace());
    } else {
      fields(*this, value);
    }
  }
};

std::string encoded(auto& value) {
  std::string bytes;
  const auto write = [&](const void* part, size_t size) {
    bytes.append(static_cast<const char*>(part), size);
  };
  Walk<decltype(write)>{write}.one(value);
  return bytes;
}

template <typename T>
T decoded(std::string_view bytes) {
  const auto read = [&](void* part, size_t size) {
    if (size > bytes.size()) throw std::logic_error("a message from another rank is too short");
    std::memcpy(part, bytes.data(), size);
    bytes.remove_prefix(size);
  };
  T value;
  Walk<decltype(read)>{read}.one(value);
  return value;
}

}  // namespace

std::string encode(Manifest manifest) { return encoded(manifest); }
Manifest decode_manifest(std::string_view bytes) { return decoded<Manifest>(bytes); }

std::string encode(ShardCommand command) { return encoded(command); }
ShardCommand decode_command(std::string_view bytes) { return decoded<ShardCommand>(bytes); }

std::string encode(PassSums sums) { return encoded(sums); }
PassSums decode_sums(std::string_view bytes) { return decoded<PassSums>(bytes); }

std::string encode(std::vector<ListedParameter> parameters) { return encoded(parameters); }
std::vector<ListedParameter> decode_parameters(std::string_view bytes) {
  return decoded<std::vector<ListedParameter>>(bytes);
}

std::string encode(std::vector<TapResult> results) { return encoded(results); }
std::vector<TapResult> decode_results(std::string_view bytes) {
  return decoded<std::vector<TapResult>>(bytes);
}

}  // namespace lockstep
