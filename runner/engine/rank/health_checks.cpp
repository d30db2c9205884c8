#include "rank/health_checks.h"

#include <fmt/format.h>

#include <numeric>

#include "layers/tensors.h"

namespace lockstep {
namespace {

// More than MPI sends eagerly, so that large messages' path is tried too.
constexpr int64_t kPart = 20'000;

// One collective on whole numbers that every dtype holds exactly.
class Trial {
 public:
  Trial(Communicator& ranks, const at::TensorOptions& options, bool even)
      : ranks_(ranks), options_(options), even_(even), rank_(ranks.rank()), size_(ranks.size()) {}

  bool is_right(std::string_view collective) {
    if (collective == "all_reduce") return all_reduce();
    if (collective == "reduce_scatter") return reduce_scatter();
    if (collective == "all_gather") return all_gather();
    return collective == "all_to_all" ? all_to_all() : rotate();
  }

 private:
  int64_t count(int from, int to = 0) const {
    return even_ ? kPart : (from + (2 * to) + 1) % 3 * (kPart + from);
  }
  Counts counts() const {
    Counts all;
    for (int rank = 0; rank < size_; ++rank) all.push_back(count(rank));
    return all;
  }

  at::Tensor message(int from, int to = 0) const {
    return ((at::arange(count(from, to)) + (31 * from) + (7 * to)) % 251 + 1).to(options_);
  }
  // Two ranks have a share in each sum, so it stays small however many there are.
  at::Tensor terms(int64_t count) const {
    const at::Tensor i = at::arange(count);
    return ((i % size_ == rank_) * (i % 61 + 1) + ((i + 1) % size_ == rank_) * (i % 7 + 1)).to(options_);
  }
  at::Tensor sums(int64_t count) const {
    const at::Tensor i = at::arange(count);
    return (i % 61 + i % 7 + 2).to(options_);
  }

  bool all_reduce() {
    const at::Tensor values = terms(kPart);
    ranks_.all_reduce(buffer_of(values));
    return values.equal(sums(kPart));
  }

  bool reduce_scatter() {
    const Counts parts = counts();
    const at::Tensor all = terms(std::reduce(parts.begin(), parts.end()));
    const at::Tensor mine = at::zeros({parts[rank_]}, options_);
    ranks_.reduce_scatter(buffer_of(all), parts, buffer_of(mine));
    return mine.equal(sums(all.numel()).split_with_sizes(parts)[rank_]);
  }

  bool all_gather() {
    std::vector<at::Tensor> parts;
    parts.reserve(size_);
    for (int rank = 0; rank < size_; ++rank) parts.push_back(message(rank));
    const at::Tensor expected = at::cat(parts);
    const at::Tensor all = at::zeros_like(expected);
    ranks_.all_gather(buffer_of(parts[rank_]), buffer_of(all), counts());
    return all.equal(expected);
  }

  bool all_to_all() {
    std::vector<at::Tensor> out;
    std::vector<at::Tensor> in;
    Counts sent;
    Counts received;
    for (int peer = 0; peer < size_; ++peer) {
      sent.push_back(out.emplace_back(message(rank_, peer)).numel());
      received.push_back(in.emplace_back(message(peer, rank_)).numel());
    }
    const at::Tensor outgoing = at::cat(out);
    const at::Tensor expected = at::cat(in);
    const at::Tensor incoming = at::zeros_like(expected);
    ranks_.all_to_all(buffer_of(outgoing), sent, buffer_of(incoming), received);
    return incoming.equal(expected);
  }

  bool rotate() {
    const at::Tensor outgoing = message(rank_);
    const at::Tensor expected = message((rank_ + size_ - 1) % size_);
    const at::Tensor incoming = at::zeros_like(expected);
    ranks_.rotate(buffer_of(outgoing), buffer_of(incoming))->wait();
    return incoming.equal(expected);
  }

  Communicator& ranks_;
  at::TensorOptions options_;
  bool even_;
  int rank_;
  int size_;
};

}  // namespace

std::string check_collective(std::string_view collective, Communicator& ranks, at::Device device) {
  std::string problem;
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16, DType::float64}) {
    for (const bool even : {true, false}) {
      // A rank goes on after a wrong result, because the others do.
      const bool is_right =
          Trial(ranks, at::device(device).dtype(scalar_type_of(dtype)), even).is_right(collective);
      if (!is_right && problem.empty()) {
        problem = fmt::format("wrong values in {} with {} parts", name_of(dtype), even ? "equal" : "uneven");
      }
    }
  }
  return problem;
}

std::string check_matmul(at::Device device) {
  const at::Tensor whole = (at::arange(int64_t{64} * 64) % 5).view({64, 64});
  const at::Tensor real = whole.to(device, at::kFloat);
  return at::mm(real, real).to(at::kCPU, at::kLong).equal(at::mm(whole, whole)) ? ""
                                                                                : "wrong values in float32";
}

}  // namespace lockstep
