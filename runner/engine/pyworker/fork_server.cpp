#include "pyworker/fork_server.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <system_error>

#include "os/installation.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// Enough for a subject, a reference in another environment, and an `env` patch.
constexpr size_t kMaxForkServers = 3;

}  // namespace

fs::path worker_script() {
  fs::path script = python_package() / "serve.py";
  if (!fs::exists(script)) throw std::runtime_error(script.string() + " is missing; Python models need it");
  return script;
}

ForkServer::ForkServer(Options options) : ForkServer(std::move(options), Channel::make_pair()) {}

ForkServer::ForkServer(Options options, std::pair<Channel, FileDescriptor> ends)
    : options_(std::move(options)), control_(std::move(ends.first)) {
  const int worker_end = ends.second.get();
  Command command{{options_.interpreter, "-u", worker_script(), std::to_string(worker_end)}, options_.env};
  // Otherwise the iteration order of sets differs between processes.
  if (std::getenv("PYTHONHASHSEED") == nullptr) command.variables.emplace("PYTHONHASHSEED", "0");
  try {
    process_.emplace(command, fs::path(), worker_end);
  } catch (const std::system_error& error) {
    throw std::runtime_error(
        fmt::format("cannot start the interpreter {}: {}", options_.interpreter, error.code().message()));
  }
}

bool ForkServer::is_ready() { return process_ && !process_->exit_code(); }

Channel ForkServer::begin_session(const std::string& model, const std::string& device) {
  auto [channel, worker_end] = Channel::make_pair();
  try {
    control_.send({{"model", model}, {"device", device}}, worker_end.get());
  } catch (const ChannelClosed&) {
    // The session's channel is closed too, so Session will report the failure.
    return std::move(channel);
  }
  return std::move(channel);
}

int ForkServer::end_session(bool is_fork) {
  if (!process_) return 0;
  bool has_died = !is_fork;
  try {
    if (is_fork) control_.send(Json::object());
    // Freeing a large model takes the kernel a while.
    const std::optional<Message> reply = is_fork ? control_.receive(60s) : std::nullopt;
    if (reply) return reply->body.at("status").get<int>();
  } catch (const ChannelClosed&) {
    has_died = true;
  }
  // Let a dying process exit by itself, so that its own exit status is reported.
  if (has_died) process_->exit_code(200ms);
  process_->end();
  const int code = process_->exit_code().value_or(0);
  process_.reset();
  return code > 128 ? 128 - code : code;
}

std::shared_ptr<ForkServer> ForkServers::find(const PythonSpec& python, const Variables& patch_env) {
  ForkServer::Options options{python_interpreter(python.interpreter), patch_env, source_of(python.model)};
  options.env.insert(python.env.begin(), python.env.end());
  servers_.remove_if([](const auto& server) { return !server->is_ready(); });
  const auto found = std::ranges::find(servers_, options, &ForkServer::options);
  if (found != servers_.end()) {
    servers_.splice(servers_.begin(), servers_, found);
  } else {
    if (servers_.size() == kMaxForkServers) servers_.pop_back();
    servers_.push_front(std::make_shared<ForkServer>(std::move(options)));
  }
  return servers_.front();
}

}  // namespace lockstep
