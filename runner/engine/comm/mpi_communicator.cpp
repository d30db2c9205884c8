#include "comm/mpi_communicator.h"

#include <fmt/format.h>

#include <array>
#include <limits>
#include <stdexcept>

#include "comm/mpi_comm.h"
#include "core/half.h"

namespace lockstep {
namespace {

int to_count(int64_t count) {
  if (count > std::numeric_limits<int>::max()) {
    throw std::length_error(fmt::format("a collective of {} elements is more than MPI can count", count));
  }
  return static_cast<int>(count);
}

struct Parts {
  std::vector<int> counts;
  std::vector<int> offsets;

  explicit Parts(const Counts& sizes) {
    int64_t offset = 0;
    for (const int64_t size : sizes) {
      counts.push_back(to_count(size));
      offsets.push_back(to_count(offset));
      offset += size;
    }
  }
};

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
  MpiTransfer(const MpiComm& comm, Buffer outgoing, Buffer incoming) {
    const int sent = to_count(outgoing.count);
    const int received = to_count(incoming.count);
    const int next = (comm.rank() + 1) % comm.size();
    const int previous = (comm.rank() + comm.size() - 1) % comm.size();
    MPI_Irecv(incoming.data, received, type_of(incoming.dtype), previous, 0, comm.get(), &receiving_);
    MPI_Isend(outgoing.data, sent, type_of(outgoing.dtype), next, 0, comm.get(), &sending_);
  }
  ~MpiTransfer() override { wait(); }
  MpiTransfer(const MpiTransfer&) = delete;
  MpiTransfer& operator=(const MpiTransfer&) = delete;

  void wait() override {
    MPI_Wait(&receiving_, MPI_STATUS_IGNORE);
    MPI_Wait(&sending_, MPI_STATUS_IGNORE);
  }

 private:
  MPI_Request receiving_ = MPI_REQUEST_NULL;
  MPI_Request sending_ = MPI_REQUEST_NULL;
};

class MpiCommunicator final : public Communicator {
 public:
  explicit MpiCommunicator(std::unique_ptr<MpiComm> comm) : comm_(std::move(comm)) {}

  int rank() const override { return comm_->rank(); }
  int size() const override { return comm_->size(); }

  void all_reduce(Buffer values) override {
    MPI_Allreduce(MPI_IN_PLACE, values.data, to_count(values.count), type_of(values.dtype), sum(values.dtype),
                  comm_->get());
  }

  void reduce_scatter(Buffer all, const Counts& counts, Buffer mine) override {
    MPI_Reduce_scatter(all.data, mine.data, Parts(counts).counts.data(), type_of(all.dtype), sum(all.dtype),
                       comm_->get());
  }

  void all_gather(Buffer mine, Buffer all, const Counts& counts) override {
    const Parts parts(counts);
    MPI_Allgatherv(mine.data, to_count(mine.count), type_of(mine.dtype), all.data, parts.counts.data(),
                   parts.offsets.data(), type_of(all.dtype), comm_->get());
  }

  void all_to_all(Buffer outgoing, const Counts& sent, Buffer incoming, const Counts& received) override {
    const Parts out(sent);
    const Parts in(received);
    MPI_Alltoallv(outgoing.data, out.counts.data(), out.offsets.data(), type_of(outgoing.dtype),
                  incoming.data, in.counts.data(), in.offsets.data(), type_of(incoming.dtype), comm_->get());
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
