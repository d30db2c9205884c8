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
  ScanSums::Squares completed[kBlocks]{};  // NOLINT(*-avoid-c-arrays): std::array's functions are inline.

  void add(Lanes values) { row += values * values; }
  void end_row() {
    for (int block = 0; block < kBlocks; ++block) {
      const double squares = total(lanes_of(row, block));
      completed[block] = {completed[block].total + squares, larger(completed[block].largest_row, squares)};
    }
    row = Lanes{};
  }
};

template <typename Type, typename Oracle, int kBlocks>
class Scanner {
  using Real = decltype(total(typename Type::Lanes{}));
  using Lanes = decltype(concat_blocks<kBlocks>(static_cast<Type::Lanes (*)(int)>(nullptr)));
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
      // The last vector overlaps the previous one, so mask out the lanes that were already added.
      MaskOf<typename Type::Lanes> unseen{};
      for (int64_t i = kStep - (end - at); i < kStep; ++i) unseen[i] = -1;
      add<true>(end - kStep, concat_blocks<kBlocks>([&](int /*block*/) { return unseen; }));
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
            oracle_.completed[block],
            reference_noise_.completed[block],
            variant_noise_.completed[block]};
  }

 private:
  struct OracleLanes {
    Lanes value;
    Lanes reference_noise;
  };

  template <typename Element>
  const Element* in_block(int block, const Element* at) const {
    __builtin_prefetch(at + (block * block_size_) + prefetch_distance_);
    return at + (block * block_size_);
  }

  template <typename As>
  Lanes load(const As::Element* at) const {
    if constexpr (kBlocks == 2 && requires { As::load(at, at); })
      return As::load(in_block(0, at), in_block(1, at));
    else
      return concat_blocks<kBlocks>([&](int block) { return As::load(in_block(block, at)); });
  }

  OracleLanes load_oracle(int64_t at, Lanes reference) const {
    if constexpr (kLanes<typename Oracle::Lanes> == kStep) {
      const Lanes value = load<Oracle>(oracle_at_ + at);
      return {value, reference - value};
    } else {
      const Lanes noise = concat_blocks<kBlocks>([&](int block) {
        return reference_noise_of(in_block(block, oracle_at_ + at), lanes_of(reference, block));
      });
      return {reference - noise, noise};
    }
  }

  template <bool kOverlaps>
  void add(int64_t at, Mask unseen) {
    const auto without_overlap = [&](Lanes values) { return kOverlaps ? masked(values, unseen) : values; };
    const Lanes expected = load<Type>(reference_at_ + at);
    const Lanes actual = load<Type>(variant_at_ + at);
    reference_.add_extremes(expected);
    variant_.add_extremes(actual);
    reference_.add_sums(without_overlap(expected));
    variant_.add_sums(without_overlap(actual));

    const Lanes change = without_overlap(actual - expected);
    const Lanes difference = magnitude(change);
    difference_sum_ += difference;
    largest_difference_ = larger(largest_difference_, difference);
    mismatched_ += difference > atol_ + rtol_ * magnitude(expected);
    difference_squares_ += difference * difference;

    reference_squares_ += without_overlap(expected) * without_overlap(expected);
    if constexpr (kHasOracle) {
      const OracleLanes oracle = load_oracle(at, expected);
      oracle_.add(without_overlap(oracle.value));
      reference_noise_.add(without_overlap(oracle.reference_noise));
      variant_noise_.add(without_overlap(change + oracle.reference_noise));
    }
  }

  const Type::Element* reference_at_;
  const Type::Element* variant_at_;
  const Oracle::Element* oracle_at_;
  int64_t block_size_;
  // Prefetching this many elements ahead is faster than relying on the hardware prefetcher.
  int64_t prefetch_distance_ = kBlocks == 1 ? 512 : 2 * block_size_;
  Lanes rtol_;
  Lanes atol_;
  SideLanes<Lanes> reference_;
  SideLanes<Lanes> variant_;
  Lanes difference_sum_{};
  Lanes largest_difference_{};
  // Counts down, because a vector comparison gives -1 for true.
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
Scan select_by_oracle(const ScanBlock& block) {
  return block.oracle_type == ScanType::none ? scan_as<Type, NoOracle> : scan_as<Type, Oracle>;
}

Scan select_scan(const ScanBlock& block) {
  if (block.type == ScanType::bfloat16) return select_by_oracle<BFloat16Loader, FloatLoader>(block);
  if (block.type == ScanType::float16) return select_by_oracle<Float16Loader, FloatLoader>(block);
  if (block.type == ScanType::float64) return select_by_oracle<DoubleLoader, DoubleLoader>(block);
  if (block.in_double) return select_by_oracle<FloatAsDoubleLoader, DoubleLoader>(block);
  if (block.oracle_type == ScanType::float32) return scan_as<FloatLoader, FloatLoader>;
  return select_by_oracle<FloatLoader, DoubleLoader>(block);
}

void scan_blocks(const ScanBlock& block, ScanSums* sums) { select_scan(block)(block, sums); }

// NOLINTEND(misc-definitions-in-headers)

}  // namespace
}  // namespace lockstep
