#pragma once

#include <functional>
#include <memory>
#include <string>

#include "inputs/subject.h"
#include "pyworker/fork_server.h"

namespace lockstep {

// The Python process of one run on one rank. It is killed with this object.
//
// A worker can wait for ever in a collective that a failed peer will never join. So whenever a method waits
// for it, it also calls `peers.meet_peers()` every so often, which throws once another rank has given up.
// Methods throw SubjectFailed if this rank's own worker raises or dies.
class Session {
 public:
  // Called with each message that comes before the reply.
  using Handler = std::function<void(const Message&, Channel&)>;

  // `who` names the worker in messages: "rank 1". It is empty where there is only one.
  Session(std::shared_ptr<ForkServer> nursery, const std::string& model, const std::string& device,
          std::string who);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  // `peers` is null where no other worker takes part.
  Json call(const Json& request, TapSink* peers, const Handler& handler = {});

 private:
  Json await_reply(TapSink* peers, const Handler& handler);
  [[noreturn]] void report_death();

  std::shared_ptr<ForkServer> nursery_;
  Channel channel_;
  std::string who_;
  bool has_begun_ = false;
  bool is_fork_ = false;
  bool has_ended_ = false;
};

}  // namespace lockstep
