#pragma once

// The body of scan_plain(), scan_avx2() and scan_avx512(). Everything here has internal linkage.

#include "compare/scan.h"
#include "compare/scan_lanes.h"

namespace lockstep {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

// NOLINTBEGIN(misc-definitions-in-headers)

template <typename Lanes>
struct SideLanes {
  Lanes sum{};
  Lanes sum_abs{};
  Lanes min = Lanes{} + __builtin_inff();
  Lanes max = Lanes{} - __builtin_inff();

  void add_extremes(Lanes values) {
    min = smaller(min, values);
    max = larger(max, values);
  }
  void add_sums(Lanes values) {
    sum += values;
    sum_abs += magnitude(values);
  }
  ScanSums::Side result(int block) const {
    return {total(lanes_of(sum, block)), total(lanes_of(sum_abs, block)), smallest(lanes_of(min, block)),
            largest(lanes_of(max, block))};
  }
};

template <typename Lanes, int kBlocks>
struct RowSquares {
  Lanes row{};
  ScanSums::Squares ended[kBlocks]{};  // NOLINT(*-avoid-c-arrays): std::array's functions are inline.

  void add(Lanes values) { row += values * values; }
  void end_row() {
    for (int block = 0; block < kBlocks; ++block) {
      const double squares = total(lanes_of(row, block));
      ended[block] = {ended[block].total + squares, larger(ended[block].largest_row, squares)};
    }
    row = Lanes{};
  }
};

template <typename Type, typename Oracle, int kBlocks>
class Scanner {
  using Real = decltype(total(typename Type::Lanes{}));
  using Lanes = decltype(side_by_side<kBlocks>(static_cast<Type::Lanes (*)(int)>(nullptr)));
  using Mask = MaskOf<Lanes>;
  static constexpr int kStep = kLanes<typename Type::Lanes>;
  static constexpr bool kHasOracle = sizeof(typename Oracle::Element) > 1;

 public:
  explicit Scanner(const ScanBlock& block)
      : reference_at_(static_cast<const Type::Element*>(block.reference)),
        variant_at_(static_cast<const Type::Element*>(block.variant)),
        oracle_at_(static_cast<const Oracle::Element*>(block.oracle)),
        block_size_(block.rows * block.row_length),
        rtol_(Lanes{} + static_cast<Real>(block.rtol)),
        atol_(Lanes{} + static_cast<Real>(block.atol)) {}

  void add_row(int64_t begin, int64_t end) {
    int64_t at = begin;
    for (; at + kStep <= end; at += kStep) add<false>(at, Mask{});
    if (at < end) {
      // The last vector overlaps the one before.
      MaskOf<typename Type::Lanes> fresh{};
      for (int64_t i = kStep - (end - at); i < kStep; ++i) fresh[i] = -1;
      add<true>(end - kStep, side_by_side<kBlocks>([&](int /*block*/) { return fresh; }));
    }
    if constexpr (kHasOracle) {
      oracle_.end_row();
      reference_noise_.end_row();
      variant_noise_.end_row();
    }
  }

  ScanSums result(int block) const {
    return {reference_.result(block),
            variant_.result(block),
            total(lanes_of(difference_sum_, block)),
            largest(lanes_of(largest_difference_, block)),
            -total(lanes_of(mismatched_, block)),
            total(lanes_of(difference_squares_, block)),
            total(lanes_of(reference_squares_, block)),
            oracle_.ended[block],
            reference_noise_.ended[block],
            variant_noise_.ended[block]};
  }

 private:
  struct Truth {
    Lanes value;
    Lanes reference_noise;
  };

  template <typename Element>
  const Element* in_block(int block, const Element* at) const {
    __builtin_prefetch(at + (block * block_size_) + ahead_);
    return at + (block * block_size_);
  }

  template <typename As>
  Lanes load(const As::Element* at) const {
    if constexpr (kBlocks == 2 && requires { As::load(at, at); })
      return As::load(in_block(0, at), in_block(1, at));
    else
      return side_by_side<kBlocks>([&](int block) { return As::load(in_block(block, at)); });
  }

  Truth truth_at(int64_t at, Lanes reference) const {
    if constexpr (kLanes<typename Oracle::Lanes> == kStep) {
      const Lanes value = load<Oracle>(oracle_at_ + at);
      return {value, reference - value};
    } else {
      const Lanes noise = side_by_side<kBlocks>([&](int block) {
        return noise_beside(in_block(block, oracle_at_ + at), lanes_of(reference, block));
      });
      return {reference - noise, noise};
    }
  }

  template <bool kOverlaps>
  void add(int64_t at, Mask fresh) {
    const auto once = [&](Lanes values) { return kOverlaps ? kept(values, fresh) : values; };
    const Lanes ours = load<Type>(reference_at_ + at);
    const Lanes theirs = load<Type>(variant_at_ + at);
    reference_.add_extremes(ours);
    variant_.add_extremes(theirs);
    reference_.add_sums(once(ours));
    variant_.add_sums(once(theirs));

    const Lanes change = once(theirs - ours);
    const Lanes difference = magnitude(change);
    difference_sum_ += difference;
    largest_difference_ = larger(largest_difference_, difference);
    mismatched_ += difference > atol_ + rtol_ * magnitude(ours);
    difference_squares_ += difference * difference;

    const auto counted = [&](Lanes values) {
      if constexpr (sizeof(Real) == sizeof(float))
        return once(values);
      else
        return kept(once(values), (difference != 0) | (magnitude(ours) < kLeastMaskConstant));
    };
    reference_squares_ += counted(ours) * counted(ours);
    if constexpr (kHasOracle) {
      const Truth truth = truth_at(at, ours);
      oracle_.add(counted(truth.value));
      reference_noise_.add(counted(truth.reference_noise));
      variant_noise_.add(counted(change + truth.reference_noise));
      // What counted() drops must still show an oracle that is not finite.
      if constexpr (sizeof(Real) > sizeof(float)) difference_sum_ += truth.value * 0;
    }
  }

  const Type::Element* reference_at_;
  const Type::Element* variant_at_;
  const Oracle::Element* oracle_at_;
  int64_t block_size_;
  // Memory arrives sooner if it is asked for ahead of the hardware's own guess.
  int64_t ahead_ = kBlocks == 1 ? 512 : 2 * block_size_;
  Lanes rtol_;
  Lanes atol_;
  SideLanes<Lanes> reference_;
  SideLanes<Lanes> variant_;
  Lanes difference_sum_{};
  Lanes largest_difference_{};
  // A comparison that holds is -1.
  Mask mismatched_{};
  Lanes difference_squares_{};
  Lanes reference_squares_{};
  RowSquares<Lanes, kBlocks> oracle_;
  RowSquares<Lanes, kBlocks> reference_noise_;
  RowSquares<Lanes, kBlocks> variant_noise_;
};

template <typename Type, typename Oracle, int kBlocks>
[[gnu::flatten]] void scan_rows(const ScanBlock& block, int64_t first_row, ScanSums* sums) {
  Scanner<Type, Oracle, kBlocks> scanner(block);
  for (int64_t row = first_row; row < first_row + block.rows; ++row)
    scanner.add_row(row * block.row_length, (row + 1) * block.row_length);
  for (int each = 0; each < kBlocks; ++each) sums[each] = scanner.result(each);
}

template <typename Type, typename Oracle>
void scan_as(const ScanBlock& block, ScanSums* sums) {
#ifdef __AVX512DQ__
  if (block.count == 2) {
    scan_rows<Type, Oracle, 2>(block, 0, sums);
    return;
  }
#endif
  for (int each = 0; each < block.count; ++each)
    scan_rows<Type, Oracle, 1>(block, each * block.rows, sums + each);
}

template <typename Type, typename Oracle>
Scan scan_beside(const ScanBlock& block) {
  return block.oracle_type == Scanned::none ? scan_as<Type, NoOracle> : scan_as<Type, Oracle>;
}

Scan scan_for(const ScanBlock& block) {
  if (block.type == Scanned::bfloat16) return scan_beside<Brain, Single>(block);
  if (block.type == Scanned::float16) return scan_beside<Half, Single>(block);
  if (block.type == Scanned::float64) return scan_beside<Double, Double>(block);
  if (block.in_double) return scan_beside<SingleAsDouble, Double>(block);
  if (block.oracle_type == Scanned::float32) return scan_as<Single, Single>;
  return scan_beside<Single, Double>(block);
}

void scan_blocks(const ScanBlock& block, ScanSums* sums) { scan_for(block)(block, sums); }

// NOLINTEND(misc-definitions-in-headers)

}  // namespace
}  // namespace lockstep
