// The fused kernel for the GPU. fused_qk_norm_rope_cuda.cpp compiles it with NVRTC, once for each Form.
//
// A warp processes one head of one token. Each lane keeps a few pairs of channels in registers, where a pair
// is two channels that rotate together. So every element is read once and written once.
#include "patches/fused_qk_norm_rope_math.h"

namespace lockstep::qk_norm_rope {

#ifdef __CUDACC__
// These replace cuda_fp16.h and cuda_bf16.h, because a compute node may not have the CUDA toolkit.
struct Float16 {
  unsigned short bits;

  LOCKSTEP_IN_KERNEL explicit Float16(float value) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  }
  LOCKSTEP_IN_KERNEL operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};

struct BFloat16 {
  unsigned short bits;

  LOCKSTEP_IN_KERNEL explicit BFloat16(float value) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const unsigned wide = __float_as_uint(value);
    bits = value != value ? 0x7fc0 : (wide + 0x7fff + ((wide >> 16) & 1)) >> 16;
#endif
  }
  LOCKSTEP_IN_KERNEL operator float() const { return __uint_as_float(static_cast<unsigned>(bits) << 16); }
};
#endif

template <typename T, typename Weight, typename Table, int kChannels, int kAngles, bool kHalves,
          bool kRoundsTwice>
struct Warp {
  using Real = Wide<T>;
  static constexpr int kLanes = 32;
  // How many pairs a lane holds.
  static constexpr int kPairsPerLane = (kChannels + (2 * kLanes) - 1) / (2 * kLanes);

  // The channels of one head that one lane holds.
  struct LaneValues {
    Pair<Real> pairs[kPairsPerLane];  // NOLINT(*-avoid-c-arrays): NVRTC has no std::array.
  };

  int lane;
  Place place;

  LOCKSTEP_IN_KERNEL int pair_at(int i) const { return lane + (i * kLanes); }

  LOCKSTEP_IN_KERNEL Pair<int> channels_at(int i) const {
    const int pair = pair_at(i);
    if (kHalves && pair < kAngles) return {pair, kAngles + pair};
    return {2 * pair, (2 * pair) + 1};
  }

  // Channels past the end are zero.
  template <typename Stored>
  LOCKSTEP_IN_KERNEL LaneValues load(const Stored* row) const {
    LaneValues row_part;
    for (int i = 0; i < kPairsPerLane; ++i) {
      const Pair<int> at = channels_at(i);
      row_part.pairs[i] = {at.first < kChannels ? static_cast<Real>(row[at.first]) : Real(0),
                           at.second < kChannels ? static_cast<Real>(row[at.second]) : Real(0)};
    }
    return row_part;
  }

  LOCKSTEP_IN_KERNEL void store(const LaneValues& row_part, const View& view) const {
    T* row = row_at<T>(view, place);
    for (int i = 0; i < kPairsPerLane; ++i) {
      const Pair<int> at = channels_at(i);
      if (at.first < kChannels) row[at.first] = static_cast<T>(row_part.pairs[i].first);
      if (at.second < kChannels) row[at.second] = static_cast<T>(row_part.pairs[i].second);
    }
  }

  // The cosine and the sine of each pair's angle.
  LOCKSTEP_IN_KERNEL LaneValues load_angles(const Rows& rows) const {
    LaneValues angles = {};
    for (int i = 0; i < kPairsPerLane; ++i) {
      const int pair = pair_at(i);
      if (pair >= kAngles) continue;
      const auto cos = static_cast<Real>(row_at<const Table>(rows.cos, place)[pair * rows.cos.channel]);
      const auto sin = static_cast<Real>(row_at<const Table>(rows.sin, place)[pair * rows.sin.channel]);
      angles.pairs[i] = {kHalves ? rounded<T>(cos) : cos, kHalves ? rounded<T>(sin) : sin};
    }
    return angles;
  }

  LOCKSTEP_IN_KERNEL void normalise(LaneValues& row_part, const Normed& part) const {
    Real sum = 0;
    for (const Pair<Real>& pair : row_part.pairs)
      sum += (pair.first * pair.first) + (pair.second * pair.second);
    // Every lane adds the same two numbers at each step, so all end with the same bits.
    for (int distance = kLanes / 2; distance > 0; distance /= 2)
      sum += __shfl_xor_sync(0xffffffffU, sum, distance);
    const Real scale = Real(1) / static_cast<Real>(sqrt((sum / kChannels) + static_cast<Real>(part.epsilon)));
    const LaneValues weight = load(static_cast<const Weight*>(part.weight));
    for (int i = 0; i < kPairsPerLane; ++i) {
      Pair<Real>& pair = row_part.pairs[i];
      pair = {normalised<T, kRoundsTwice>(pair.first, scale, weight.pairs[i].first),
              normalised<T, kRoundsTwice>(pair.second, scale, weight.pairs[i].second)};
    }
  }

  LOCKSTEP_IN_KERNEL void norm_and_rotate(LaneValues row_part, const Normed& part,
                                          const LaneValues& angles) const {
    normalise(row_part, part);
    if (part.tapped.data != nullptr) store(row_part, part.tapped);
    for (int i = 0; i < kPairsPerLane; ++i) {
      if (pair_at(i) >= kAngles) continue;
      const Pair<Real> angle = angles.pairs[i];
      Pair<Real>& pair = row_part.pairs[i];
      pair = kHalves ? rotated_narrow<T>(pair, angle.first, angle.second)
                     : rotated_wide<T>(pair, angle.first, angle.second);
    }
    store(row_part, part.to);
  }

  // A block is 32 lanes by some heads, and the grid is tokens by groups of heads by samples.
  LOCKSTEP_IN_KERNEL static void run(const Rows& rows) {
    const Warp warp{static_cast<int>(threadIdx.x),
                    {blockIdx.z, blockIdx.x, (blockIdx.y * blockDim.y) + threadIdx.y}};
    // All lanes of a warp return together, so the shuffles never miss a lane.
    if (warp.place.head >= rows.heads) return;
    // All loads come before the first store, so that they are in flight together.
    const LaneValues queries = warp.load(row_at<const T>(rows.queries.from, warp.place));
    const LaneValues keys = warp.load(row_at<const T>(rows.keys.from, warp.place));
    const LaneValues values = warp.load(row_at<const T>(rows.values_from, warp.place));
    const LaneValues angles = warp.load_angles(rows);
    warp.store(values, rows.values_to);
    warp.norm_and_rotate(queries, rows.queries, angles);
    warp.norm_and_rotate(keys, rows.keys, angles);
  }
};

}  // namespace lockstep::qk_norm_rope
