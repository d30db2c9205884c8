#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "inputs/subject.h"
#include "pyworker/fork_server.h"

namespace lockstep {

// The Python process of one run on one rank. The destructor kills it.
//
// A worker can block forever in a collective that a failed peer never joins. So while call() waits, it
// regularly calls `peers->meet_peers()`, which throws once another rank has failed. call() throws
// SubjectFailed if this rank's own worker raises or dies.
class Session {
 public:
  // Handles each message that arrives before the reply.
  using Handler = std::function<void(const Message&, Channel&)>;

  // `label` names the worker in error messages, such as "rank 1". It is empty if there is only one worker.
  Session(std::shared_ptr<ForkServer> server, const std::string& model, const std::string& device,
          std::string label);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  // From now on, the files that this process's workers import are recorded in `file`.
  static void record_imports_in(const std::filesystem::path& file);
  // Records the imports that a reply lists, and removes them from it.
  static Fingerprints take_imports(Json& reply);
  // All that this process's workers and their fork servers have read since the last call.
  static Fingerprints take_dependencies();

  // Sends a request and returns its reply. `peers` is null if no other worker takes part.
  Json call(const Json& request, TapSink* peers, const Handler& handler = {});

 private:
  void note_imports(Json& message);
  Json await_reply(TapSink* peers, const Handler& handler);
  [[noreturn]] void throw_worker_died();

  std::shared_ptr<ForkServer> server_;
  Channel channel_;
  std::string label_;
  bool has_started_ = false;
  bool is_fork_ = false;
  bool has_ended_ = false;
};

}  // namespace lockstep
