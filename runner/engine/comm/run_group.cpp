#include "comm/run_group.h"

#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include "comm/checked_communicator.h"
#include "comm/devices.h"
#include "comm/mpi_comm.h"
#include "comm/mpi_communicator.h"
#include "comm/waiting.h"

namespace lockstep {
namespace {

struct Header {
  int64_t length = 0;
  int64_t gave_up = 0;
};

}  // namespace

struct RunGroup::State {
  std::unique_ptr<MpiComm> comm;
  // Keyed by the members, and by whether the communicator is for GPU memory.
  std::map<std::pair<std::vector<int>, bool>, std::unique_ptr<Communicator>> communicators;
  // A failure can leave a communicator aborted or half used on some of its ranks.
  bool must_reconnect = false;
  // These are members because MPI may still use them after give_up() has timed out.
  Header mine;
  std::vector<Header> headers;

  std::optional<std::vector<std::string>> all_gather(const std::string& message, bool gave_up,
                                                     std::optional<std::chrono::milliseconds> timeout) {
    mine = {std::ssize(message), static_cast<int64_t>(gave_up)};
    headers.resize(comm->size());
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallgather(&mine, 2, MPI_INT64_T, headers.data(), 2, MPI_INT64_T, comm->get(), &request);
    if (!wait_sleeping(request, timeout)) return std::nullopt;

    Counts lengths;
    for (const Header& header : headers) {
      lengths.push_back(header.length);
      must_reconnect = must_reconnect || header.gave_up != 0;
    }
    std::vector<std::byte> all(std::reduce(lengths.begin(), lengths.end()));
    const std::vector<std::span<std::byte>> parts = split_bytes(all.data(), lengths);
    comm->all_gather(std::as_bytes(std::span(message)), parts);
    std::vector<std::string> messages;
    messages.reserve(parts.size());
    for (const std::span<std::byte> part : parts)
      messages.emplace_back(reinterpret_cast<const char*>(part.data()), part.size());
    return messages;
  }
};

RunGroup::RunGroup(std::unique_ptr<MpiComm> comm) : state_(std::make_unique<State>()) {
  state_->comm = std::move(comm);
}
RunGroup::~RunGroup() = default;

int RunGroup::rank() const { return state_->comm->rank(); }
int RunGroup::size() const { return state_->comm->size(); }

std::vector<std::string> RunGroup::share(const std::string& message) {
  if (size() == 1) return {message};
  auto messages = state_->all_gather(message, false, std::nullopt).value_or(std::vector<std::string>{});
  for (size_t i = 0; i < messages.size(); ++i) {
    if (state_->headers[i].gave_up != 0) throw PeerFailed(messages[i]);
  }
  return messages;
}

std::vector<std::string> RunGroup::gather(std::string message) {
  const std::vector<std::string> lengths = share(std::to_string(message.size()));
  std::vector<std::string> all(rank() == 0 ? size() : 0);
  MpiMessages messages(*state_->comm);
  if (rank() > 0) messages.send(0, std::as_writable_bytes(std::span(message)));
  for (int peer = 1; peer < std::ssize(all); ++peer) {
    all[peer].resize(std::stoull(lengths[peer]));
    messages.receive(peer, std::as_writable_bytes(std::span(all[peer])));
  }
  const Waiting waiting;
  messages.wait();
  if (rank() == 0) all[0] = std::move(message);
  return all;
}

bool RunGroup::give_up(const std::string& reason, std::chrono::milliseconds timeout) {
  return size() == 1 || state_->all_gather(reason, true, timeout).has_value();
}

void RunGroup::exchange(const std::vector<Parcel>& outgoing, const std::vector<Parcel>& incoming) {
  // Check for failed ranks first. A message to one would stay queued, and a later run would receive it.
  share("");
  MpiMessages messages(*state_->comm);
  for (const auto& [peer, bytes] : incoming) messages.receive(peer, bytes);
  for (const auto& [peer, bytes] : outgoing) messages.send(peer, bytes);
  const Waiting waiting;
  messages.wait();
}

Communicator& RunGroup::communicator(const std::vector<int>& members, const Devices* gpus) {
  if (std::exchange(state_->must_reconnect, false)) state_->communicators.clear();
  std::unique_ptr<Communicator>& cached = state_->communicators[{members, gpus != nullptr}];
  if (cached) return *cached;
  std::unique_ptr<MpiComm> comm = state_->comm->subset(members);
  auto backend = gpus != nullptr ? gpus->connect(std::move(comm)) : make_mpi_communicator(std::move(comm));
  cached = make_checked_communicator(std::move(backend), state_->comm->subset(members), members);
  return *cached;
}

}  // namespace lockstep
