#include "results/storage_quota.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "core/error.h"
#include "os/document.h"
#include "os/file_io.h"

namespace lockstep {
namespace {

constexpr int kQuotaSchema = 1;

std::filesystem::path quota_file(const RunPaths& paths, int launch) {
  return paths.launch(launch) / "permits";
}

}  // namespace

void create_quota_file(const RunPaths& paths, int launch, const std::filesystem::path& token) {
  make_folder(paths.launch(launch));
  replace_file(quota_file(paths, launch),
               json_text({{"schema", kQuotaSchema}, {"token", token.string()}}) + "\n");
}

void remove_quota_file(const RunPaths& paths, int launch) {
  std::filesystem::remove(quota_file(paths, launch));
}

void append_quotas(const RunPaths& paths, int launch, const std::map<std::string, StorageQuota>& quotas) {
  std::string lines;
  for (const auto& [run, quota] : quotas) {
    lines += json_text({{"run", run},
                        {"keep", quota.keep},
                        {"bytes", quota.bytes},
                        {"strict", quota.is_strict},
                        {"temporary", quota.is_temporary},
                        {"scratch", quota.scratch.string()}}) +
             "\n";
  }
  if (!lines.empty()) append_to_file(quota_file(paths, launch), lines);
}

QuotaReader::QuotaReader(const RunPaths& paths, int launch, const std::string& host)
    : file_(quota_file(paths, launch)), are_needed_(std::filesystem::exists(file_)) {
  if (are_needed_) read_new();
  std::error_code ignored;
  if (token_.empty() || std::filesystem::exists(token_, ignored)) return;
  throw InputError({},
                   fmt::format("{} does not share the --scratch folder {} with the host of `lockstep run`; "
                               "choose one that all hosts share, or give each host a --shard of its own",
                               host, token_.parent_path().parent_path().string()));
}

StorageQuota QuotaReader::await(const std::string& run) {
  using namespace std::chrono_literals;
  if (!are_needed_) return {};
  for (auto pause = 0ms; !given_.contains(run); pause = std::min(pause + 1ms, 100ms)) {
    std::this_thread::sleep_for(pause);
    read_new();
  }
  return given_.at(run);
}

void QuotaReader::read_new() {
  const std::string text = read_file(file_, offset_);
  size_t begin = 0;
  for (size_t end = text.find('\n'); end != std::string::npos;
       begin = end + 1, end = text.find('\n', begin)) {
    const Json json = Json::parse(text.substr(begin, end - begin));
    if (json.contains("token")) {
      token_ = json.at("token").get<std::string>();
      continue;
    }
    given_[json.at("run").get<std::string>()] = {
        json.at("keep").get<StorageQuota::Keep>(), json.at("bytes").get<int64_t>(),
        json.at("strict").get<bool>(), json.at("temporary").get<bool>(),
        json.at("scratch").get<std::string>()};
  }
  offset_ += begin;
}

}  // namespace lockstep
