#include "launch/launch_benchmark.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "core/format.h"
#include "os/document.h"
#include "os/file_io.h"
#include "os/stop_request.h"

namespace lockstep {
namespace {

class MeterFolder {
 public:
  // Ranks on other nodes share the working folder with us, but not /tmp.
  explicit MeterFolder(bool may_be_remote) {
    const std::filesystem::path parent = may_be_remote && access(".", W_OK) == 0
                                             ? std::filesystem::current_path()
                                             : std::filesystem::temp_directory_path();
    std::string name = parent / ".lockstep-XXXXXX";
    if (mkdtemp(name.data()) == nullptr)
      throw std::system_error(errno, std::generic_category(), "cannot make a folder in " + parent.string());
    paths_.root = name;
  }
  ~MeterFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(paths_.root, ignored);
  }
  MeterFolder(const MeterFolder&) = delete;
  MeterFolder& operator=(const MeterFolder&) = delete;

  const BenchmarkPaths& paths() const { return paths_; }

 private:
  BenchmarkPaths paths_;
};

// The step that the ranks are at, and since when.
class StepWatch {
 public:
  explicit StepWatch(std::filesystem::path file) : file_(std::move(file)) {}

  void look() {
    const std::string news = read_file(file_, read_);
    const size_t end = news.rfind('\n');
    if (end == std::string::npos) return;
    const size_t start = end == 0 ? 0 : news.rfind('\n', end - 1) + 1;
    step_ = news.substr(start, end - start);
    read_ += end + 1;
    since_ = std::chrono::steady_clock::now();
  }
  const std::string& step() const { return step_; }
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - since_).count();
  }

 private:
  std::filesystem::path file_;
  uint64_t read_ = 0;
  std::string step_ = fmt::format("{} the ranks", kLoadingStep);
  std::chrono::steady_clock::time_point since_ = std::chrono::steady_clock::now();
};

// Why the ranks may have left no result.
std::string await_meter(Process& ranks, StepWatch& watch, double timeout, const StopRequest& stop) {
  constexpr double kLeastLoadingSeconds = 3600;
  for (;;) {
    const std::optional<int> code = ranks.exit_code(std::chrono::milliseconds(200));
    watch.look();
    if (code) return fmt::format("the ranks ended with status {}", *code);
    if (std::string reason = stop.reason(); !reason.empty()) return reason;
    const double limit =
        watch.step().starts_with(kLoadingStep) ? std::max(timeout, kLeastLoadingSeconds) : timeout;
    if (watch.seconds() > limit) return fmt::format("the timeout of {} ran out", duration_text(limit));
  }
}

void show_end_of_log(const std::filesystem::path& log) {
  constexpr uintmax_t kShownBytes = 6000;
  const uintmax_t size = std::filesystem::file_size(log);
  fmt::print(stderr, "{}", read_file(log, size - std::min(size, kShownBytes)));
}

}  // namespace

Json launch_benchmark(const Case& test_case, const BenchmarkRequest& request, Launcher launcher,
                      OuterRanks& outer_ranks) {
  const StopRequest stop(std::nullopt);
  const Environment environment = current_environment();
  const int ranks = request.cell.layout.ranks();
  const MeterFolder folder(launcher != Launcher::mpirun || ranks > 1);
  const BenchmarkPaths& paths = folder.paths();
  write_document(paths.request(), to_json(request));
  replace_file(paths.resolved_case(), test_case.resolved);
  for (const std::filesystem::path& file : {paths.steps(), paths.failures()}) replace_file(file, "");

  StepWatch watch(paths.steps());
  Process process(launch_command(launcher, ranks, {rank_program(), kMeterArgument, paths.root}, environment),
                  paths.log());
  outer_ranks.mark_used();
  std::string trouble = await_meter(process, watch, test_case.timeout_seconds, stop);
  process.end();

  if (exists(paths.result())) return read_document(paths.result(), kMeterSchema);
  const std::string failures = read_file(paths.failures());
  if (const size_t end = failures.find('\n'); end != std::string::npos) {
    const Json first = Json::parse(failures.substr(0, end));
    Diagnostics mistakes;
    for (const Json& each : first.at("mistakes"))
      mistakes.add({each.at("file").get<std::string>()}, each.at("message").get<std::string>());
    mistakes.throw_if_any();
    trouble = first.at("reason").get<std::string>();
  }
  show_end_of_log(paths.log());
  throw std::runtime_error(fmt::format("while {}: {}", watch.step(), trouble));
}

}  // namespace lockstep
