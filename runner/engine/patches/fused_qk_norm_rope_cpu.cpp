// The fused kernel for the CPU. It is built with -O3 and without ATen, so that its channel loops vectorise.
#include <c10/util/Half.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "patches/fused_qk_norm_rope_launch.h"

namespace lockstep::qk_norm_rope {
namespace {

// A bfloat16 with branch-free conversions, which can be vectorised.
class CpuBFloat16 {
 public:
  LOCKSTEP_IN_KERNEL explicit CpuBFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const bool is_nan = static_cast<int32_t>(wide & 0x7fffffffU) > 0x7f800000;
    bits_ = static_cast<uint16_t>((is_nan ? 0x7fc00000U : wide + 0x7fffU + ((wide >> 16U) & 1U)) >> 16U);
  }
  LOCKSTEP_IN_KERNEL operator float() const { return std::bit_cast<float>(uint32_t{bits_} << 16U); }

 private:
  uint16_t bits_;
};

template <typename Stored, typename Real>
LOCKSTEP_IN_KERNEL void widen_from(const Stored* from, Index stride, std::vector<Real>& to) {
  for (size_t i = 0; i < to.size(); ++i) to[i] = static_cast<Real>(from[static_cast<Index>(i) * stride]);
}

template <typename Real>
void widen(DType dtype, const void* data, Index offset, Index stride, std::vector<Real>& to) {
  if (dtype == DType::float32) widen_from(static_cast<const float*>(data) + offset, stride, to);
  if (dtype == DType::float64) widen_from(static_cast<const double*>(data) + offset, stride, to);
  if (dtype == DType::float16) widen_from(static_cast<const c10::Half*>(data) + offset, stride, to);
  if (dtype == DType::bfloat16) widen_from(static_cast<const CpuBFloat16*>(data) + offset, stride, to);
}

// Processes one head at a time, so that the data stays in the L1 cache.
template <typename T>
class HeadLoop {
 public:
  using Real = Wide<T>;

  HeadLoop(const Form& form, const Rows& rows)
      : form_(form),
        rows_(rows),
        head_(((form.channels + kSums - 1) / kSums) * static_cast<size_t>(kSums)),
        query_weight_(form.channels),
        key_weight_(form.channels),
        cos_(form.angles),
        sin_(form.angles) {
    widen(form.weights, rows.queries.weight, 0, 1, query_weight_);
    widen(form.weights, rows.keys.weight, 0, 1, key_weight_);
  }

  LOCKSTEP_IN_KERNEL void run(Index begin, Index end) {
    for (Index token = begin; token < end; ++token) {
      for (Index head = 0; head < rows_.heads; ++head) {
        const Place place{token / rows_.tokens, token % rows_.tokens, head};
        if (form_.angles > 0 && (head == 0 || rows_.cos.head != 0 || rows_.sin.head != 0)) load_angles(place);
        norm_and_rotate(rows_.queries, query_weight_.data(), place);
        norm_and_rotate(rows_.keys, key_weight_.data(), place);
        std::memcpy(row_at<T>(rows_.values_to, place), row_at<const T>(rows_.values_from, place),
                    form_.channels * sizeof(T));
      }
    }
  }

 private:
  // The number of independent partial sums.
  static constexpr int kSums = 16;

  void load_angles(const Place& place) {
    widen(form_.tables, rows_.cos.data, offset_of(rows_.cos, place), rows_.cos.channel, cos_);
    widen(form_.tables, rows_.sin.data, offset_of(rows_.sin, place), rows_.sin.channel, sin_);
    if (!form_.halves) return;
    for (Real& value : cos_) value = rounded<T>(value);
    for (Real& value : sin_) value = rounded<T>(value);
  }

  LOCKSTEP_IN_KERNEL Real sum_of_squares() const {
    std::array<Real, kSums> sums{};
    // The head is padded with zeros.
    for (size_t start = 0; start < head_.size(); start += kSums) {
      const Real* some = head_.data() + start;
      for (int i = 0; i < kSums; ++i) sums[i] += some[i] * some[i];
    }
    for (int half = kSums / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) sums[i] += sums[half + i];
    }
    return sums[0];
  }

  LOCKSTEP_IN_KERNEL void norm_and_rotate(const Normed& part, const Real* weight, const Place& place) {
    const Index channels = form_.channels;
    const T* from = row_at<const T>(part.from, place);
    Real* head = head_.data();
    for (Index i = 0; i < channels; ++i) head[i] = static_cast<Real>(from[i]);

    const Real mean = sum_of_squares() / static_cast<Real>(channels);
    const Real scale = 1 / std::sqrt(mean + static_cast<Real>(part.epsilon));
    if (form_.rounds_twice) {
      for (Index i = 0; i < channels; ++i) head[i] = normalised<T, true>(head[i], scale, weight[i]);
    } else {
      for (Index i = 0; i < channels; ++i) head[i] = normalised<T, false>(head[i], scale, weight[i]);
    }
    if (part.tapped.data != nullptr) store(row_at<T>(part.tapped, place));
    rotate();
    store(row_at<T>(part.to, place));
  }

  LOCKSTEP_IN_KERNEL void rotate() {
    const Index angles = form_.angles;
    const Real* cos = cos_.data();
    const Real* sin = sin_.data();
    Real* head = head_.data();
    if (form_.halves) {
      for (Index i = 0; i < angles; ++i) {
        const Pair<Real> pair = rotated_narrow<T>({head[i], head[angles + i]}, cos[i], sin[i]);
        head[i] = pair.first;
        head[angles + i] = pair.second;
      }
    } else {
      for (Index i = 0; i < angles; ++i) {
        const Pair<Real> pair = rotated_wide<T>({head[2 * i], head[(2 * i) + 1]}, cos[i], sin[i]);
        head[2 * i] = pair.first;
        head[(2 * i) + 1] = pair.second;
      }
    }
  }

  LOCKSTEP_IN_KERNEL void store(T* to) const {
    const Index channels = form_.channels;
    const Real* head = head_.data();
    for (Index i = 0; i < channels; ++i) to[i] = static_cast<T>(head[i]);
  }

  Form form_;
  Rows rows_;
  std::vector<Real> head_;
  std::vector<Real> query_weight_;
  std::vector<Real> key_weight_;
  std::vector<Real> cos_;
  std::vector<Real> sin_;
};

LOCKSTEP_IN_KERNEL void run_heads(const Form& form, const Rows& rows, Index begin, Index end) {
  if (form.values == DType::float32) HeadLoop<float>(form, rows).run(begin, end);
  if (form.values == DType::float64) HeadLoop<double>(form, rows).run(begin, end);
  if (form.values == DType::float16) HeadLoop<c10::Half>(form, rows).run(begin, end);
  if (form.values == DType::bfloat16) HeadLoop<CpuBFloat16>(form, rows).run(begin, end);
}

#ifdef __x86_64__
// Gives the same bits as without AVX2: every sum has an explicit order, and no multiply-add is fused.
[[gnu::target("avx2")]] void run_heads_with_avx2(const Form& form, const Rows& rows, Index begin, Index end) {
  run_heads(form, rows, begin, end);
}
#endif

}  // namespace

void run_on_cpu(const Form& form, const Rows& rows, Index begin, Index end) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    run_heads_with_avx2(form, rows, begin, end);
    return;
  }
#endif
  run_heads(form, rows, begin, end);
}

}  // namespace lockstep::qk_norm_rope
