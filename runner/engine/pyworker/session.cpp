#include "pyworker/session.h"

#include <fmt/format.h>

#include <cstdio>
#include <optional>
#include <set>

#include "os/stop_request.h"
#include "results/imports.h"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kPollInterval{25};

std::optional<ImportRecorder> import_recorder;

// The fork servers have thousands, and most runs never ask for them.
std::set<std::shared_ptr<const Fingerprints>> servers_dependencies;
Fingerprints sessions_dependencies;

}  // namespace

Fingerprints Session::take_imports(Json& reply) {
  Fingerprints found;
  if (import_recorder && reply.contains("imports")) found = import_recorder->add(reply["imports"]);
  reply.erase("imports");
  merge_dependencies(found, sessions_dependencies);
  return found;
}

Fingerprints Session::take_dependencies() {
  Fingerprints all = std::exchange(sessions_dependencies, {});
  for (const auto& each : std::exchange(servers_dependencies, {})) merge_dependencies(*each, all);
  return all;
}

void Session::record_imports_in(const std::filesystem::path& file) { import_recorder.emplace(file); }

Session::Session(std::shared_ptr<ForkServer> server, const std::string& model, const std::string& device,
                 std::string label)
    : server_(std::move(server)), channel_(server_->begin_session(model, device)), label_(std::move(label)) {
  servers_dependencies.insert(server_->dependencies());
}

Session::~Session() {
  try {
    if (!has_ended_) server_->end_session(is_fork_);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cannot end the Python worker: %s\n", error.what());
  }
}

Json Session::call(const Json& request, TapSink* peers, const Handler& handler) {
  try {
    if (!has_started_) {
      is_fork_ = await_reply(peers, {}).at("forked").get<bool>();
      has_started_ = true;
    }
    channel_.send(request);
    return await_reply(peers, handler);
  } catch (const ChannelClosed&) {
    throw_worker_died();
  }
}

void Session::note_imports(Json& message) {
  const Fingerprints imports = take_imports(message);
  // The first message has what the server has imported since its last session.
  if (!has_started_) merge_dependencies(imports, *server_->dependencies());
}

Json Session::await_reply(TapSink* peers, const Handler& handler) {
  for (Clock::time_point met = Clock::now();;) {
    if (std::optional<Message> message = channel_.receive(kPollInterval)) {
      const auto kind = message->body.at("kind").get<std::string>();
      note_imports(message->body);
      if (kind == "done") return std::move(message->body);
      if (kind == "error") {
        // The error may only be a result of a peer's worker dying. Two rounds let that rank report first.
        for (int round = 0; peers != nullptr && round < 2; ++round) peers->meet_peers();
        const auto reason = message->body.at("reason").get<std::string>();
        throw SubjectFailed(label_.empty() ? reason : fmt::format("on {}: {}", label_, reason), false,
                            parse_failure_cause(message->body.value("cause", "")));
      }
      handler(*message, channel_);
      if (message->body.value("confirm", false)) channel_.send(Json::object());
    }
    if (peers != nullptr && Clock::now() - met >= kPollInterval) {
      peers->meet_peers();
      met = Clock::now();
    }
  }
}

void Session::throw_worker_died() {
  has_ended_ = true;
  const int status = server_->end_session(is_fork_);
  const std::string how = status < 0
                              ? fmt::format("was killed by signal {} ({})", -status, signal_name(-status))
                              : fmt::format("exited with status {}", status);
  if (!has_started_ && status >= 0) {
    throw SubjectFailed(
        fmt::format("the interpreter {} {} before it was ready; it must be Python 3.10 or later",
                    server_->options().interpreter, how),
        false);
  }
  throw SubjectFailed("the Python worker" + (label_.empty() ? " " : " of " + label_ + " ") + how, true);
}

}  // namespace lockstep
