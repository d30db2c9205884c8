#include "pyworker/script_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>
#include <system_error>

#include "core/untrusted_json.h"
#include "os/document.h"
#include "os/stop_request.h"
#include "pyworker/fork_server.h"
#include "pyworker/session.h"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kScriptPoll{25};
// A shell gives this plus the number of the signal that killed a process.
constexpr int kSignalBase = 128;

void check_call(int result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
}

// An abstract name has no limit from the length of $TMPDIR, and leaves no file behind.
FileDescriptor listen_at(const std::string& name) {
  FileDescriptor listener(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  const char* what = "cannot open a socket for the script";
  check_call(bind(listener.get(), reinterpret_cast<sockaddr*>(&address),
                  offsetof(sockaddr_un, sun_path) + 1 + length),
             what);
  check_call(listen(listener.get(), SOMAXCONN), what);
  return listener;
}

}  // namespace

ReservedPort::ReservedPort() : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  // Two sockets may share a port if both say so, and only one listens. No other gets it by chance meanwhile.
  const int shares = 1;
  sockaddr_in address{.sin_family = AF_INET};
  socklen_t size = sizeof address;
  const char* what = "cannot reserve a port for the script";
  check_call(setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &shares, sizeof shares), what);
  check_call(bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), size), what);
  check_call(getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&address), &size), what);
  number_ = ntohs(address.sin_port);
}

ScriptProcess::ScriptProcess(const std::string& interpreter, const Variables& env, Json request,
                             std::filesystem::path folder, std::string label)
    : folder_(std::move(folder)), label_(std::move(label)) {
  const std::string name = fmt::format("{}-{}", folder_.filename().string(), getpid());
  listener_ = listen_at(name);
  request["socket"] = name;
  request["folder"] = folder_.string();
  for (const char* file : {"error.json", "output"}) std::filesystem::remove(folder_ / file);
  check_call(mkfifo((folder_ / "output").c_str(), S_IRUSR | S_IWUSR), "cannot make a pipe for the script");
  output_ = open_file(folder_ / "output", O_RDWR | O_NONBLOCK);
  write_document(folder_ / "request.json", request);
  try {
    process_.emplace(Command{{interpreter, worker_script(), "--launch", folder_ / "request.json"}, env},
                     folder_ / "output");
  } catch (const std::system_error& error) {
    throw failure(fmt::format("cannot start the interpreter {}: {}", interpreter, error.code().message()));
  }
}

ScriptProcess::~ScriptProcess() {
  process_->kill_group();
  log_output();
}

Json ScriptProcess::run(TapSink* peers, const Handler& handler) {
  std::optional<int> exit_code;
  for (Clock::time_point met = Clock::now();;) {
    if (channel_) {
      serve(handler);
      if (reply_.is_object() && reply_.value("is_stopped", false)) return reply_;
    } else if (exit_code) {
      break;
    } else {
      accept_connection(kScriptPoll);
    }
    if (Clock::now() - met < kScriptPoll) continue;
    accept_connection({});
    // A child that it left behind may keep the socket open.
    if (exit_code && !reply_.is_null()) channel_.reset();
    exit_code = process_->exit_code();
    log_output();
    // After an exception, a script may hang as it exits.
    if (!exit_code && connected_ != 0 && uncaught_error().value("process", 0) == connected_)
      throw failure(std::nullopt);
    // Gloo's threads may abort the interpreter as it shuts down, after the script and all its exit handlers.
    const bool aborted_last = exit_code == kSignalBase + SIGABRT && !reply_.is_null();
    if (exit_code.value_or(0) != 0 && !aborted_last) throw failure(exit_code);
    if (peers != nullptr) peers->meet_peers();
    met = Clock::now();
  }
  if (reply_.is_null() || uncaught_error().value("process", 0) == connected_) throw failure(exit_code);
  return reply_;
}

void ScriptProcess::accept_connection(std::chrono::milliseconds timeout) {
  pollfd watched{listener_.get(), POLLIN, 0};
  if (poll(&watched, 1, static_cast<int>(timeout.count())) <= 0) return;
  FileDescriptor connection(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid())
    return;
  if (connected_ != 0) {
    throw failure(
        "two processes of the command called modules. lockstep starts the ranks itself, so the command must "
        "not; for an engine that does, use lockstep.record");
  }
  connected_ = peer.pid;
  channel_.emplace(std::move(connection));
}

void ScriptProcess::serve(const Handler& handler) {
  try {
    std::optional<Message> message = channel_->receive(kScriptPoll);
    if (!message) return;
    if (message->body.at("kind") == "done") {
      Session::take_imports(reply_ = std::move(message->body));
      return;
    }
    handler(*message, *channel_);
    if (message->body.value("confirm", false)) channel_->send(Json::object());
  } catch (const ChannelClosed&) {
    channel_.reset();
  }
}

Json ScriptProcess::uncaught_error() const {
  const std::filesystem::path file = folder_ / "error.json";
  const Json error = std::filesystem::exists(file) ? parse_shallow(read_file(file)) : Json();
  return error.is_object() ? error : Json::object();
}

void ScriptProcess::log_output() {
  constexpr size_t kTailBytes = 400;
  // All that a pipe holds.
  std::string buffer(size_t{1} << 16U, '\0');
  const ssize_t size = read(output_.get(), buffer.data(), buffer.size());
  if (size <= 0) return;
  std::fwrite(buffer.data(), 1, size, stderr);
  tail_.append(buffer, 0, size);
  tail_.erase(0, tail_.size() - std::min(tail_.size(), kTailBytes));
}

std::string ScriptProcess::last_output() const {
  std::string text = tail_;
  text.erase(text.find_last_not_of(" \r\n") + 1);
  text.erase(0, text.find_last_of("\r\n") + 1);
  return text.empty() ? "" : "; its last output was: " + text;
}

SubjectFailed ScriptProcess::failure(std::optional<int> exit_code) const {
  const int code = exit_code.value_or(0);
  if (code > kSignalBase && code - kSignalBase < NSIG) {
    return failure(fmt::format("the script was killed by signal {} ({}){}", code - kSignalBase,
                               signal_name(code - kSignalBase), last_output()),
                   true);
  }
  if (const Json error = uncaught_error(); error.contains("reason")) {
    return failure("the script failed: " + error.at("reason").get<std::string>(), false,
                   parse_failure_cause(error.value("cause", "")));
  }
  if (code != 0) return failure(fmt::format("the script exited with status {}{}", code, last_output()));
  if (connected_ != 0)
    return failure("the script's Python process ended before it had reported all its taps" + last_output(),
                   true);
  return failure(
      "the script called no module. lockstep taps each torch.nn.Module that its main process calls outside "
      "compiled code, if its Python reads PYTHONPATH");
}

SubjectFailed ScriptProcess::failure(const std::string& reason, bool died, FailureCause cause) const {
  return {label_.empty() ? reason : fmt::format("on {}: {}", label_, reason), died, cause};
}

}  // namespace lockstep
