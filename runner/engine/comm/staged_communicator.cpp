#include "comm/staged_communicator.h"

#include <cstdio>
#include <exception>
#include <utility>

#include "comm/gpu.h"

namespace lockstep {
namespace {

// A host copy of a GPU buffer.
class HostCopy {
 public:
  explicit HostCopy(Buffer on_gpu) : on_gpu_(on_gpu), bytes_(on_gpu.count * size_of(on_gpu.dtype)) {}

  Buffer buffer() { return {bytes_.data(), on_gpu_.count, on_gpu_.dtype}; }
  Buffer download() {
    copy_to_host(on_gpu_.data, bytes_);
    return buffer();
  }
  void upload() const { copy_to_gpu(bytes_, on_gpu_.data); }

 private:
  Buffer on_gpu_;
  std::vector<std::byte> bytes_;
};

class StagedTransfer final : public Transfer {
 public:
  StagedTransfer(Communicator& host, Buffer outgoing, Buffer incoming)
      : out_(outgoing), in_(incoming), transfer_(host.rotate(out_.download(), in_.buffer())) {}
  ~StagedTransfer() override {
    try {
      wait();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s\n", error.what());
    }
  }
  StagedTransfer(const StagedTransfer&) = delete;
  StagedTransfer& operator=(const StagedTransfer&) = delete;

  void wait() override {
    if (!transfer_) return;
    std::exchange(transfer_, nullptr)->wait();
    in_.upload();
  }

 private:
  HostCopy out_;
  HostCopy in_;
  std::unique_ptr<Transfer> transfer_;
};

class StagedCommunicator final : public Communicator {
 public:
  explicit StagedCommunicator(std::unique_ptr<Communicator> host) : host_(std::move(host)) {}

  int rank() const override { return host_->rank(); }
  int size() const override { return host_->size(); }

  void all_reduce(Buffer values) override {
    HostCopy copy(values);
    host_->all_reduce(copy.download());
    copy.upload();
  }

  void reduce_scatter(Buffer all, const Counts& counts, Buffer mine) override {
    HostCopy result(mine);
    host_->reduce_scatter(HostCopy(all).download(), counts, result.buffer());
    result.upload();
  }

  void all_gather(Buffer mine, Buffer all, const Counts& counts) override {
    HostCopy result(all);
    host_->all_gather(HostCopy(mine).download(), result.buffer(), counts);
    result.upload();
  }

  void all_to_all(Buffer outgoing, const Counts& sent, Buffer incoming, const Counts& received) override {
    HostCopy result(incoming);
    host_->all_to_all(HostCopy(outgoing).download(), sent, result.buffer(), received);
    result.upload();
  }

  std::unique_ptr<Transfer> rotate(Buffer outgoing, Buffer incoming) override {
    return std::make_unique<StagedTransfer>(*host_, outgoing, incoming);
  }

 private:
  std::unique_ptr<Communicator> host_;
};

}  // namespace

std::unique_ptr<Communicator> make_staged_communicator(std::unique_ptr<Communicator> host) {
  return std::make_unique<StagedCommunicator>(std::move(host));
}

}  // namespace lockstep
