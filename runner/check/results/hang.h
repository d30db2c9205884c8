#pragma once

// Works out why the ranks of a Python model or a script hung or broke, from the collectives that each has
// logged. All pure functions. Ranks are numbered within the combination, as torch.distributed numbers them.

#include <optional>
#include <string>
#include <vector>

#include "core/json.h"

namespace lockstep {

// How long a rank waits for its worker's position. Only code that keeps Python's GIL gives none.
inline constexpr double kAnswerSeconds = 3;

struct RankLog {
  // The module that returned last, or a stage such as "loading". Absent if the rank itself was silent.
  std::optional<std::string> after;
  // From engine/pyworker/hang_log.h, or null. It has:
  // - `ranks`, the size of the worker's group; `has_started`, `has_ended` and `has_dropped_calls`.
  // - `calls`, each as in run.json and with a `match`. The calls of one `sequence` and `number` on its
  //   `members` belong together. They need the same `kind`, and each `sends` what the other `receives`.
  // - `position`: null, or a place with `is_idle`, `is_waiting`, `is_advancing` and `is_at_last_call`.
  Json worker;
};

// Returns `hang` of schemas/run.schema.json, or null if no rank has a log or one is damaged.
Json describe_hang(const std::vector<RankLog>& logs);
// The same for a run that a worker's death or error ended. Null unless two ranks' calls contradict each
// other.
Json describe_mismatch(const std::vector<RankLog>& logs);

// The rest take that `hang` or its parts, and throw Json::exception if it is damaged.

// "rank 0 was in all_reduce after attn (...); rank 1 was ..."
std::string positions_text(const Json& hang);
// "the ranks part at call 4 of ...", or "".
std::string partings_text(const Json& hang);
std::string parting_heading(const Json& parting);
// "waiting", "in all_reduce" or the like, for one of the `ranks`.
std::string activity_text(const Json& rank);
// "broadcast from rank 0"
std::string collective_text(const Json& call);
// "group world of ranks 0, 1"
std::string group_text(const Json& call);
// "model.py:12", or "".
std::string file_and_line(const Json& place);

// Returns the message of the last C++ exception that aborted a process, as Gloo's do, or "".
std::string abort_message(const std::string& output);

}  // namespace lockstep
