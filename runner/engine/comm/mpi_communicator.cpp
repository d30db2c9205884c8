#include "comm/mpi_communicator.h"

#include <array>
#include <numeric>
#include <span>

#include "comm/mpi_comm.h"
#include "core/half.h"

namespace lockstep {
namespace {

std::span<std::byte> bytes_in(Buffer buffer) {
  return {static_cast<std::byte*>(buffer.data), buffer.count * size_of(buffer.dtype)};
}

std::vector<std::span<std::byte>> parts_in(Buffer buffer, const Counts& counts) {
  return split_bytes(buffer.data, counts, size_of(buffer.dtype));
}

// MPI has no half-precision types, so they are sent as 16-bit integers.
MPI_Datatype type_of(DType dtype) {
  // In the order of DType.
  const std::array<MPI_Datatype, 12> types{
      MPI_UINT8_T,  MPI_UINT8_T,  MPI_INT8_T, MPI_INT16_T, MPI_INT32_T,         MPI_INT64_T,
      MPI_UINT16_T, MPI_UINT16_T, MPI_FLOAT,  MPI_DOUBLE,  MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX};
  return types.at(static_cast<size_t>(dtype));
}

// An MPI sum for a half-precision type. It rounds after every addition, as NCCL does.
template <typename Half>
class HalfSum {
 public:
  HalfSum() { MPI_Op_create(&add, 1, &op_); }
  ~HalfSum() { MPI_Op_free(&op_); }
  HalfSum(const HalfSum&) = delete;
  HalfSum& operator=(const HalfSum&) = delete;

  MPI_Op get() const { return op_; }

 private:
  // NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature.
  static void add(void* from, void* into, int* count, MPI_Datatype* /*type*/) {
    const auto* terms = static_cast<const Half*>(from);
    auto* sums = static_cast<Half*>(into);
    for (int i = 0; i < *count; ++i)
      sums[i] = Half(static_cast<float>(sums[i]) + static_cast<float>(terms[i]));
  }

  MPI_Op op_ = MPI_OP_NULL;
};

class MpiTransfer final : public Transfer {
 public:
  MpiTransfer(const MpiComm& comm, Buffer outgoing, Buffer incoming) : messages_(comm) {
    messages_.receive((comm.rank() + comm.size() - 1) % comm.size(), bytes_in(incoming));
    messages_.send((comm.rank() + 1) % comm.size(), bytes_in(outgoing));
  }

  void wait() override { messages_.wait(); }

 private:
  MpiMessages messages_;
};

class MpiCommunicator final : public Communicator {
 public:
  explicit MpiCommunicator(std::unique_ptr<MpiComm> comm) : comm_(std::move(comm)) {}

  int rank() const override { return comm_->rank(); }
  int size() const override { return comm_->size(); }

  void all_reduce(Buffer values) override {
    const size_t element = size_of(values.dtype);
    for (const std::span<std::byte> piece : comm_->pieces(bytes_in(values), element)) {
      MPI_Allreduce(MPI_IN_PLACE, piece.data(), static_cast<int>(piece.size() / element),
                    type_of(values.dtype), sum(values.dtype), comm_->get());
    }
  }

  void reduce_scatter(Buffer all, const Counts& counts, Buffer mine) override {
    const size_t element = size_of(all.dtype);
    if (comm_->fits_one_call(std::reduce(counts.begin(), counts.end()) * element)) {
      const std::vector<int> narrow(counts.begin(), counts.end());
      MPI_Reduce_scatter(all.data, mine.data, narrow.data(), type_of(all.dtype), sum(all.dtype),
                         comm_->get());
      return;
    }
    const std::vector<std::span<std::byte>> parts = parts_in(all, counts);
    for (int root = 0; root < size(); ++root) {
      for (const std::span<std::byte> piece : comm_->pieces(parts[root], element)) {
        void* result = root == rank() ? &bytes_in(mine)[piece.data() - parts[root].data()] : nullptr;
        MPI_Reduce(piece.data(), result, static_cast<int>(piece.size() / element), type_of(all.dtype),
                   sum(all.dtype), root, comm_->get());
      }
    }
  }

  void all_gather(Buffer mine, Buffer all, const Counts& counts) override {
    comm_->all_gather(bytes_in(mine), parts_in(all, counts));
  }

  // Not MPI_Alltoallv: a rank cannot tell whether the other ranks' buffers fit one call.
  void all_to_all(Buffer outgoing, const Counts& sent, Buffer incoming, const Counts& received) override {
    const std::vector<std::span<std::byte>> out = parts_in(outgoing, sent);
    const std::vector<std::span<std::byte>> in = parts_in(incoming, received);
    MpiMessages messages(*comm_);
    for (int peer = 0; peer < size(); ++peer) messages.receive(peer, in[peer]);
    // Each rank starts with the next one, so that they do not all send to rank 0 at once.
    for (int step = 1; step <= size(); ++step) {
      const int peer = (rank() + step) % size();
      messages.send(peer, out[peer]);
    }
    messages.wait();
  }

  std::unique_ptr<Transfer> rotate(Buffer outgoing, Buffer incoming) override {
    return std::make_unique<MpiTransfer>(*comm_, outgoing, incoming);
  }

 private:
  MPI_Op sum(DType dtype) const {
    if (dtype == DType::float16) return float16_sum_.get();
    return dtype == DType::bfloat16 ? bfloat16_sum_.get() : MPI_SUM;
  }

  std::unique_ptr<MpiComm> comm_;
  HalfSum<Float16> float16_sum_;
  HalfSum<BFloat16> bfloat16_sum_;
};

}  // namespace

std::unique_ptr<Communicator> make_mpi_communicator(std::unique_ptr<MpiComm> comm) {
  return std::make_unique<MpiCommunicator>(std::move(comm));
}

}  // namespace lockstep
