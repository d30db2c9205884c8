#include "comm/staged_communicator.h"

#include <cstdio>
#include <exception>
#include <utility>

#include "comm/gpu.h"

namespace lockstep {
namespace {

// A host copy of a GPU buffer.
class Stage {
 public:
  explicit Stage(Buffer on_gpu) : on_gpu_(on_gpu), bytes_(on_gpu.count * size_of(on_gpu.dtype)) {}

  Buffer blank() { return {bytes_.data(), on_gpu_.count, on_gpu_.dtype}; }
  Buffer fetch() {
    copy_to_host(on_gpu_.data, bytes_);
    return blank();
  }
  void deliver() const { copy_to_gpu(bytes_, on_gpu_.data); }

 private:
  Buffer on_gpu_;
  std::vector<std::byte> bytes_;
};

class StagedTransfer final : public Transfer {
 public:
  StagedTransfer(Communicator& host, Buffer outgoing, Buffer incoming)
      : out_(outgoing), in_(incoming), transfer_(host.rotate(out_.fetch(), in_.blank())) {}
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
    in_.deliver();
  }

 private:
  Stage out_;
  Stage in_;
  std::unique_ptr<Transfer> transfer_;
};

class StagedCommunicator final : public Communicator {
 public:
  explicit StagedCommunicator(std::unique_ptr<Communicator> host) : host_(std::move(host)) {}

  int rank() const override { return host_->rank(); }
  int size() const override { return host_->size(); }

  void all_reduce(Buffer values) override {
    Stage stage(values);
    host_->all_reduce(stage.fetch());
    stage.deliver();
  }

  void reduce_scatter(Buffer all, const Counts& counts, Buffer mine) override {
    Stage result(mine);
    host_->reduce_scatter(Stage(all).fetch(), counts, result.blank());
    result.deliver();
  }

  void all_gather(Buffer mine, Buffer all, const Counts& counts) override {
    Stage result(all);
    host_->all_gather(Stage(mine).fetch(), result.blank(), counts);
    result.deliver();
  }

  void all_to_all(Buffer outgoing, const Counts& sent, Buffer incoming, const Counts& received) override {
    Stage result(incoming);
    host_->all_to_all(Stage(outgoing).fetch(), sent, result.blank(), received);
    result.deliver();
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
