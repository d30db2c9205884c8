#include "pyworker/session.h"

#include <fmt/format.h>

#include <cstdio>

#include "os/stop_request.h"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kTick{25};

}  // namespace

Session::Session(std::shared_ptr<ForkServer> nursery, const std::string& model, const std::string& device,
                 std::string who)
    : nursery_(std::move(nursery)), channel_(nursery_->begin_session(model, device)), who_(std::move(who)) {}

Session::~Session() {
  try {
    if (!has_ended_) nursery_->end_session(is_fork_);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cannot end the Python worker: %s\n", error.what());
  }
}

Json Session::call(const Json& request, TapSink* peers, const Handler& handler) {
  try {
    if (!has_begun_) {
      is_fork_ = await_reply(peers, {}).at("forked").get<bool>();
      has_begun_ = true;
    }
    channel_.send(request);
    return await_reply(peers, handler);
  } catch (const ChannelClosed&) {
    report_death();
  }
}

Json Session::await_reply(TapSink* peers, const Handler& handler) {
  for (Clock::time_point met = Clock::now();;) {
    if (std::optional<Message> message = channel_.receive(kTick)) {
      const auto kind = message->body.at("kind").get<std::string>();
      if (kind == "done") return std::move(message->body);
      if (kind == "error") {
        // It may have raised only because a peer's worker died. Two meetings let that rank speak first.
        for (int round = 0; peers != nullptr && round < 2; ++round) peers->meet_peers();
        const auto reason = message->body.at("reason").get<std::string>();
        throw SubjectFailed(who_.empty() ? reason : fmt::format("on {}: {}", who_, reason), false,
                            parse_failure_cause(message->body.value("cause", "")));
      }
      handler(*message, channel_);
      if (message->body.value("confirm", false)) channel_.send(Json::object());
    }
    if (peers != nullptr && Clock::now() - met >= kTick) {
      peers->meet_peers();
      met = Clock::now();
    }
  }
}

void Session::report_death() {
  has_ended_ = true;
  const int status = nursery_->end_session(is_fork_);
  const std::string how = status < 0
                              ? fmt::format("was killed by signal {} ({})", -status, signal_name(-status))
                              : fmt::format("exited with status {}", status);
  if (!has_begun_ && status >= 0) {
    throw SubjectFailed(
        fmt::format("the interpreter {} {} before it was ready; it must be Python 3.10 or later",
                    nursery_->terms().interpreter, how),
        false);
  }
  throw SubjectFailed(fmt::format("the Python worker{} {}", who_.empty() ? "" : " of " + who_, how), true);
}

}  // namespace lockstep
