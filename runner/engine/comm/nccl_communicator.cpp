#include "comm/nccl_communicator.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <stdexcept>
#include <utility>

#include "comm/mpi_comm.h"
#include "comm/nccl_channel.h"

namespace lockstep {
namespace {

// NCCL has no int16, which is sent as float16 bits, and no complex types, which are sent as pairs of reals.
ncclDataType_t type_of(DType dtype) {
  // In the order of DType.
  constexpr std::array kTypes{ncclUint8,   ncclUint8,    ncclInt8,    ncclFloat16, ncclInt32,   ncclInt64,
                              ncclFloat16, ncclBfloat16, ncclFloat32, ncclFloat64, ncclFloat32, ncclFloat64};
  return kTypes.at(static_cast<size_t>(dtype));
}

size_t count_of(const Buffer& buffer) { return buffer.count * (is_complex(buffer.dtype) ? 2 : 1); }

void require_summable(DType dtype) {
  if (dtype == DType::int16) throw std::invalid_argument("NCCL cannot sum int16");
}

std::vector<Buffer> parts_of(Buffer whole, const Counts& counts) {
  std::vector<Buffer> parts;
  auto* next = static_cast<std::byte*>(whole.data);
  for (const int64_t count : counts) {
    parts.push_back({next, count, whole.dtype});
    next += count * size_of(whole.dtype);
  }
  return parts;
}

bool are_equal(const Counts& counts) { return std::ranges::count(counts, counts[0]) == std::ssize(counts); }

// Sender and receiver both know a part's size, so both skip an empty part.
void send(const Buffer& part, int peer, ncclComm_t comm, cudaStream_t stream) {
  if (part.count == 0) return;
  check_nccl(ncclSend(part.data, count_of(part), type_of(part.dtype), peer, comm, stream));
}

void receive(const Buffer& part, int peer, ncclComm_t comm, cudaStream_t stream) {
  if (part.count == 0) return;
  check_nccl(ncclRecv(part.data, count_of(part), type_of(part.dtype), peer, comm, stream));
}

class NcclTransfer final : public Transfer {
 public:
  explicit NcclTransfer(NcclChannel& channel) : channel_(&channel) {}
  ~NcclTransfer() override {
    try {
      wait();
    } catch (const std::exception& error) {
      // The channel is aborted, so its next use throws.
      std::fprintf(stderr, "%s\n", error.what());
    }
  }
  NcclTransfer(const NcclTransfer&) = delete;
  NcclTransfer& operator=(const NcclTransfer&) = delete;

  void wait() override {
    if (channel_ != nullptr) std::exchange(channel_, nullptr)->finish("rotate");
  }

 private:
  NcclChannel* channel_;
};

class NcclCommunicator final : public Communicator {
 public:
  explicit NcclCommunicator(const MpiComm& comm) : rank_(comm.rank()), size_(comm.size()), channel_(comm) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void all_reduce(Buffer values) override {
    require_summable(values.dtype);
    if (values.count == 0) return;
    run("all_reduce", [&](ncclComm_t comm, cudaStream_t stream) {
      check_nccl(ncclAllReduce(values.data, values.data, count_of(values), type_of(values.dtype), ncclSum,
                               comm, stream));
    });
  }

  // NCCL's reduce-scatter and all-gather need equal parts. Uneven parts take one call for each root.
  void reduce_scatter(Buffer all, const Counts& counts, Buffer mine) override {
    require_summable(all.dtype);
    if (all.count == 0) return;
    const ncclDataType_t type = type_of(all.dtype);
    run("reduce_scatter", [&](ncclComm_t comm, cudaStream_t stream) {
      if (are_equal(counts)) {
        check_nccl(ncclReduceScatter(all.data, mine.data, count_of(mine), type, ncclSum, comm, stream));
        return;
      }
      const std::vector<Buffer> parts = parts_of(all, counts);
      for (int root = 0; root < size_; ++root) {
        const Buffer& part = parts[root];
        if (part.count == 0) continue;
        void* sum = root == rank_ ? mine.data : nullptr;
        check_nccl(ncclReduce(part.data, sum, count_of(part), type, ncclSum, root, comm, stream));
      }
    });
  }

  void all_gather(Buffer mine, Buffer all, const Counts& counts) override {
    if (all.count == 0) return;
    const ncclDataType_t type = type_of(all.dtype);
    run("all_gather", [&](ncclComm_t comm, cudaStream_t stream) {
      if (are_equal(counts)) {
        check_nccl(ncclAllGather(mine.data, all.data, count_of(mine), type, comm, stream));
        return;
      }
      const std::vector<Buffer> parts = parts_of(all, counts);
      for (int root = 0; root < size_; ++root) {
        const Buffer& part = parts[root];
        if (part.count == 0) continue;
        const void* source = root == rank_ ? mine.data : part.data;
        check_nccl(ncclBroadcast(source, part.data, count_of(part), type, root, comm, stream));
      }
    });
  }

  void all_to_all(Buffer outgoing, const Counts& sent, Buffer incoming, const Counts& received) override {
    const std::vector<Buffer> out = parts_of(outgoing, sent);
    const std::vector<Buffer> in = parts_of(incoming, received);
    run("all_to_all", [&](ncclComm_t comm, cudaStream_t stream) {
      for (int peer = 0; peer < size_; ++peer) {
        send(out[peer], peer, comm, stream);
        receive(in[peer], peer, comm, stream);
      }
    });
  }

  std::unique_ptr<Transfer> rotate(Buffer outgoing, Buffer incoming) override {
    channel_.start("rotate", [&](ncclComm_t comm, cudaStream_t stream) {
      send(outgoing, (rank_ + 1) % size_, comm, stream);
      receive(incoming, (rank_ + size_ - 1) % size_, comm, stream);
    });
    return std::make_unique<NcclTransfer>(channel_);
  }

 private:
  // Wait here, where the timeout applies. LibTorch's next copy to the host would wait without one.
  void run(std::string_view what, const NcclChannel::Calls& calls) {
    channel_.start(what, calls);
    channel_.finish(what);
  }

  int rank_;
  int size_;
  NcclChannel channel_;
};

}  // namespace

std::string nccl_version() {
  int code = 0;
  if (ncclGetVersion(&code) != ncclSuccess) return "";
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

std::unique_ptr<Communicator> make_nccl_communicator(const MpiComm& comm) {
  return std::make_unique<NcclCommunicator>(comm);
}

}  // namespace lockstep
