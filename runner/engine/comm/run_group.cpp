#include "comm/run_group.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "comm/checked_communicator.h"
#include "comm/devices.h"
#include "comm/mpi_comm.h"
#include "comm/mpi_communicator.h"
#include "comm/waiting.h"

namespace lockstep {
namespace {

// MPI counts are ints.
constexpr size_t kLargestMessage = size_t{1} << 30U;
constexpr int kBytesTag = 1;

struct Header {
  int length = 0;
  int gave_up = 0;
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
    mine = {static_cast<int>(message.size()), static_cast<int>(gave_up)};
    headers.resize(comm->size());
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallgather(&mine, 2, MPI_INT, headers.data(), 2, MPI_INT, comm->get(), &request);
    if (!wait_sleeping(request, timeout)) return std::nullopt;

    std::vector<int> lengths;
    std::vector<int> offsets;
    int total = 0;
    for (const Header& header : headers) {
      lengths.push_back(header.length);
      offsets.push_back(total);
      total += header.length;
      must_reconnect = must_reconnect || header.gave_up != 0;
    }
    std::string all(total, '\0');
    if (total > 0) {
      MPI_Allgatherv(message.data(), mine.length, MPI_CHAR, all.data(), lengths.data(), offsets.data(),
                     MPI_CHAR, comm->get());
    }
    std::vector<std::string> messages;
    messages.reserve(headers.size());
    for (size_t i = 0; i < headers.size(); ++i) messages.push_back(all.substr(offsets[i], lengths[i]));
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

bool RunGroup::give_up(const std::string& reason, std::chrono::milliseconds timeout) {
  return size() == 1 || state_->all_gather(reason, true, timeout).has_value();
}

void RunGroup::exchange(const std::vector<Parcel>& outgoing, const std::vector<Parcel>& incoming) {
  // Check for failed ranks first. A message to one would stay queued, and a later run would receive it.
  share("");
  std::vector<MPI_Request> requests;
  const auto post = [&](const std::vector<Parcel>& parcels, const auto& start) {
    for (const auto& [peer, bytes] : parcels) {
      for (size_t done = 0; done < bytes.size(); done += kLargestMessage) {
        const auto count = static_cast<int>(std::min(kLargestMessage, bytes.size() - done));
        start(&bytes[done], count, MPI_BYTE, peer, kBytesTag, state_->comm->get(), &requests.emplace_back());
      }
    }
  };
  post(incoming, MPI_Irecv);
  post(outgoing, MPI_Isend);
  // A large message makes progress only while both ranks are inside MPI, so this wait must not sleep.
  const Waiting waiting;
  MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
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
