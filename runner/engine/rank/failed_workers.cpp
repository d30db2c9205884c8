#include "rank/failed_workers.h"

#include <algorithm>
#include <system_error>

#include "core/untrusted_json.h"
#include "os/document.h"
#include "os/file_io.h"
#include "pyworker/hang_log.h"
#include "results/hang.h"
#include "results/rank_protocol.h"

namespace lockstep {

void add_abort_message(const std::filesystem::path& log, Outcome& outcome) {
  // Python's dump of its threads follows the message.
  constexpr uint64_t kTailBytes = 1 << 18;
  std::error_code missing;
  const uint64_t size = std::filesystem::file_size(log, missing);
  if (missing) return;
  std::string tail = read_file(log, size - std::min(size, kTailBytes));
  if (const size_t heading = tail.rfind("\n" + std::string(kLogHeading)); heading != std::string::npos)
    tail.erase(0, heading);
  const std::string message = abort_message(tail);
  // A script's reason may already have it, as its last output.
  if (outcome.reason.find(message) == std::string::npos) outcome.reason += ": " + message;
}

Json find_mismatch(RunGroup& group) {
  if (group.size() == 1) return {};
  std::vector<RankLog> logs;
  try {
    for (const std::string& text : group.share(json_text(read_hang_log()))) {
      const Json log = parse_shallow(text);
      logs.push_back({"", log.is_object() ? log : Json()});
    }
  } catch (const PeerFailed&) {
    return {};
  }
  return describe_mismatch(logs);
}

void add_mismatch(Json mismatch, Outcome& outcome) {
  if (mismatch.is_null()) return;
  outcome.reason += "; " + partings_text(mismatch);
  outcome.hang = std::move(mismatch);
}

}  // namespace lockstep
