#include "rank/collective_checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "comm/gpu.h"
#include "core/array.h"

namespace lockstep {
namespace {

// Above MPI's eager limit, so that the protocol for large messages is tested too.
constexpr int64_t kPart = 20'000;

// Tests one collective on small integers, which every dtype represents exactly.
class CollectiveCheck {
 public:
  CollectiveCheck(Communicator& ranks, DType dtype, bool on_gpu, bool even)
      : ranks_(ranks),
        dtype_(dtype),
        on_gpu_(on_gpu),
        even_(even),
        rank_(ranks.rank()),
        size_(ranks.size()) {}

  bool passes(std::string_view collective) {
    if (collective == "all_reduce") return all_reduce();
    if (collective == "reduce_scatter") return reduce_scatter();
    if (collective == "all_gather") return all_gather();
    return collective == "all_to_all" ? all_to_all() : rotate();
  }

 private:
  using Values = std::vector<int64_t>;

  int64_t count(int from, int to = 0) const {
    return even_ ? kPart : (from + (2 * to) + 1) % 3 * (kPart + from);
  }

  Counts counts() const {
    Counts all;
    for (int rank = 0; rank < size_; ++rank) all.push_back(count(rank));
    return all;
  }

  // Appends what `from` sends to `to`.
  Values message(int from, int to = 0, Values values = {}) const {
    for (int64_t i = 0; i < count(from, to); ++i)
      values.push_back(((i + (31L * from) + (7L * to)) % 251) + 1);
    return values;
  }

  // Only two ranks contribute to each sum, so it stays small with any number of ranks.
  Values summands(int64_t count) const {
    Values values(count);
    for (int64_t i = 0; i < count; ++i)
      values[i] = (i % size_ == rank_ ? (i % 61) + 1 : 0) + ((i + 1) % size_ == rank_ ? (i % 7) + 1 : 0);
    return values;
  }

  static Values sums(int64_t first, int64_t count) {
    Values values(count);
    for (int64_t i = first; i < first + count; ++i) values[i - first] = (i % 61) + (i % 7) + 2;
    return values;
  }

  Array array_of(const Values& values) const {
    const Array integers(DType::int64, {std::ssize(values)});
    std::ranges::copy(values, integers.as<int64_t>().begin());
    return integers.cast(dtype_);
  }

  // The buffer lives as long as this object.
  Buffer upload(const Values& values) {
    Array array = array_of(values);
    if (on_gpu_) {
      const std::shared_ptr<std::byte> copy = allocate_on_gpu(array.bytes().size());
      copy_to_gpu(array.bytes(), copy.get());
      array = Array(dtype_, array.shape(), copy);
    }
    return {buffers_.emplace_back(std::move(array)).bytes().data(), std::ssize(values), dtype_};
  }

  bool matches(const Buffer& buffer, const Values& expected) const {
    const Array found(dtype_, {buffer.count});
    if (on_gpu_) {
      copy_to_host(buffer.data, found.bytes());
    } else {
      std::copy_n(static_cast<const std::byte*>(buffer.data), found.bytes().size(), found.bytes().begin());
    }
    return same_bits(found, array_of(expected));
  }

  bool all_reduce() {
    const Buffer values = upload(summands(kPart));
    ranks_.all_reduce(values);
    return matches(values, sums(0, kPart));
  }

  bool reduce_scatter() {
    const Counts parts = counts();
    const Buffer mine = upload(Values(parts[rank_]));
    ranks_.reduce_scatter(upload(summands(std::reduce(parts.begin(), parts.end()))), parts, mine);
    return matches(mine, sums(std::reduce(parts.begin(), parts.begin() + rank_), parts[rank_]));
  }

  bool all_gather() {
    Values expected;
    for (int rank = 0; rank < size_; ++rank) expected = message(rank, 0, std::move(expected));
    const Buffer all = upload(Values(expected.size()));
    ranks_.all_gather(upload(message(rank_)), all, counts());
    return matches(all, expected);
  }

  bool all_to_all() {
    Values outgoing;
    Values expected;
    Counts sent;
    Counts received;
    for (int peer = 0; peer < size_; ++peer) {
      outgoing = message(rank_, peer, std::move(outgoing));
      expected = message(peer, rank_, std::move(expected));
      sent.push_back(count(rank_, peer));
      received.push_back(count(peer, rank_));
    }
    const Buffer incoming = upload(Values(expected.size()));
    ranks_.all_to_all(upload(outgoing), sent, incoming, received);
    return matches(incoming, expected);
  }

  bool rotate() {
    const Values expected = message((rank_ + size_ - 1) % size_);
    const Buffer incoming = upload(Values(expected.size()));
    ranks_.rotate(upload(message(rank_)), incoming)->wait();
    return matches(incoming, expected);
  }

  Communicator& ranks_;
  DType dtype_;
  bool on_gpu_;
  bool even_;
  int rank_;
  int size_;
  std::vector<Array> buffers_;
};

}  // namespace

std::string check_collective(std::string_view collective, Communicator& ranks, bool on_gpu) {
  std::string problem;
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16, DType::float64}) {
    for (const bool even : {true, false}) {
      // Continue after a wrong result, because the other ranks will enter the next collective.
      if (!CollectiveCheck(ranks, dtype, on_gpu, even).passes(collective) && problem.empty())
        problem = fmt::format("wrong values in {} with {} parts", name_of(dtype), even ? "equal" : "uneven");
    }
  }
  return problem;
}

}  // namespace lockstep
