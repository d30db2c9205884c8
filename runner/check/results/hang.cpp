#include "results/hang.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>

namespace lockstep {
namespace {

// From the surest cause of a hang to the least sure.
enum class Difference : uint8_t { collective, sizes, missing, none };

// By rank. Null for a rank that has not made the call.
using MatchedCalls = std::map<int, const Json*>;

// The calls that a group makes in one order, or the transfers from one rank to another.
struct Sequence {
  std::vector<int> members;
  // By rank and number. A rank whose calls are unknown has no entry.
  std::map<int, std::map<int64_t, const Json*>> calls;
  std::set<int64_t> numbers;
  // The ranks that were still calling collectives. Their logs end at different moments.
  std::set<int> advancing;

  // Leaves out a rank that has dropped the call from its log, or may be about to make it.
  MatchedCalls at(int64_t number) const {
    MatchedCalls found;
    for (const auto& [rank, own] : calls) {
      const auto next = own.lower_bound(number);
      if (next == own.end() && !advancing.contains(rank)) found[rank] = nullptr;
      if (next != own.end() && next->first == number) found[rank] = next->second;
    }
    return found;
  }

  // `direction` is "sends" or "receives".
  Json bytes(const Json& call, const char* direction, int peer) const {
    const Json& all = call.at("match").at(direction);
    const size_t index = std::ranges::find(members, peer) - members.begin();
    return all.is_array() && index < all.size() ? all[index] : all;
  }

  Difference difference(int rank, const Json& call, int64_t number) const {
    Difference worst = Difference::none;
    for (const auto& [peer, other] : at(number)) {
      if (other == nullptr) {
        worst = std::min(worst, Difference::missing);
      } else if (call.at("match").at("kind") != other->at("match").at("kind")) {
        worst = Difference::collective;
      } else if (peer != rank && (bytes(call, "sends", peer) != bytes(*other, "receives", rank) ||
                                  bytes(call, "receives", peer) != bytes(*other, "sends", rank))) {
        worst = std::min(worst, Difference::sizes);
      }
    }
    return worst;
  }

  Difference difference(int64_t number) const {
    Difference worst = Difference::none;
    for (const auto& [rank, call] : at(number)) {
      if (call != nullptr) worst = std::min(worst, difference(rank, *call, number));
    }
    return worst;
  }

  std::optional<int64_t> first_difference() const {
    for (const int64_t number : numbers) {
      if (difference(number) != Difference::none) return number;
    }
    return std::nullopt;
  }
};

Json place_of(const Json& source) {
  Json place;
  for (const char* key : {"file", "line", "code", "callers", "function"}) place[key] = source.at(key);
  return place;
}

Json shown_call(const Json* call) {
  if (call == nullptr) return {};
  Json shown = *call;
  shown.erase("match");
  return shown;
}

// The first call before `end` at which one rank seems to have skipped a line, so that later calls of the same
// size were paired wrongly. Ranks may also call one collective from the branches of an `if`. But then neither
// ever uses the other's line, or both use each equally often.
std::optional<int64_t> first_skipped_line(const Sequence& sequence, int64_t end) {
  std::map<int, std::map<std::string, int>> uses;
  for (const auto& [rank, own] : sequence.calls) {
    for (const auto& [number, call] : own) ++uses[rank][place_of(*call).dump()];
  }
  for (const int64_t number : sequence.numbers) {
    if (number >= end) break;
    const MatchedCalls calls = sequence.at(number);
    const auto& [first_rank, first_call] = *calls.begin();
    const std::string first = place_of(*first_call).dump();
    for (const auto& [rank, call] : calls) {
      const std::string other = place_of(*call).dump();
      auto& ours = uses[first_rank];
      auto& theirs = uses[rank];
      const bool share_a_line = theirs[first] > 0 || ours[other] > 0;
      if (first != other && share_a_line && (ours[first] != theirs[first] || ours[other] != theirs[other]))
        return number;
    }
  }
  return std::nullopt;
}

class Analysis {
 public:
  explicit Analysis(const std::vector<RankLog>& logs) : logs_(logs) {
    for (int rank = 0; rank < std::ssize(logs); ++rank) {
      for (const Json& call : calls_of(rank)) add(rank, call);
    }
  }

  Json hang(bool is_timeout) const {
    Json ranks = Json::array();
    for (int rank = 0; rank < std::ssize(logs_); ++rank) ranks.push_back(rank_json(rank));
    const bool has_dropped = std::ranges::any_of(logs_, [](const RankLog& log) {
      return log.worker.is_object() && log.worker.at("has_dropped_calls").get<bool>();
    });
    return {{"ranks", ranks}, {"partings", partings(is_timeout)}, {"has_dropped_calls", has_dropped}};
  }

 private:
  // False for a worker of another group, as when rank 0 runs the reference again by itself.
  bool is_known(int rank) const {
    if (rank < 0 || rank >= std::ssize(logs_)) return false;
    const Json& worker = logs_[rank].worker;
    return worker.is_object() && worker.at("ranks") == logs_.size() && worker.at("has_started") == true;
  }

  bool is_advancing(int rank) const {
    if (!is_known(rank)) return false;
    const Json& position = logs_[rank].worker.at("position");
    return position.is_object() && position.at("is_advancing").get<bool>();
  }

  const Json& calls_of(int rank) const {
    static const Json none = Json::array();
    return is_known(rank) ? logs_[rank].worker.at("calls") : none;
  }

  bool receives_from_any(int rank) const {
    return std::ranges::any_of(calls_of(rank), [](const Json& call) {
      return call.at("collective") == "recv" && call.at("peer").is_null();
    });
  }

  void add(int rank, const Json& call) {
    const Json& match = call.at("match");
    const auto [entry, is_new] = sequences_.try_emplace(match.at("sequence").get<std::string>());
    Sequence& sequence = entry->second;
    if (is_new) {
      match.at("members").get_to(sequence.members);
      // The order in which such a rank takes its senders is unknown.
      const bool is_ordered = match.at("kind") != "transfer" ||
                              !receives_from_any(match.at("members").at(match.at("members").size() - 1));
      for (const int member : sequence.members) {
        if (is_ordered && is_known(member)) sequence.calls[member];
        if (is_advancing(member)) sequence.advancing.insert(member);
      }
    }
    if (!sequence.calls.contains(rank)) return;
    const auto number = call.at("number").get<int64_t>();
    sequence.calls[rank][number] = &call;
    sequence.numbers.insert(number);
  }

  bool is_unmatched(int rank, const Json& call) const {
    const Sequence& sequence = sequences_.at(call.at("match").at("sequence").get<std::string>());
    return sequence.difference(rank, call, call.at("number")) != Difference::none;
  }

  const Json* first_unmatched(int rank) const {
    for (const Json& call : calls_of(rank)) {
      if (is_unmatched(rank, call)) return &call;
    }
    return nullptr;
  }

  // The rank's state, and the call that it is in or that may keep it waiting.
  std::pair<const char*, const Json*> state_of(int rank) const {
    const auto& [after, worker] = logs_[rank];
    if (!after) return {"silent", nullptr};
    if (worker.is_null()) return {"running", nullptr};
    const Json* unmatched = first_unmatched(rank);
    const Json& position = worker.at("position");
    if (position.is_null()) return {worker.at("has_ended").get<bool>() ? "ended" : "unknown", unmatched};
    if (position.at("is_idle").get<bool>()) return {"idle", unmatched};
    if (!position.at("is_waiting").get<bool>()) return {"running", unmatched};
    if (position.at("is_at_last_call").get<bool>() && !calls_of(rank).empty()) {
      const Json& last = calls_of(rank).back();
      if (unmatched == nullptr || is_unmatched(rank, last)) return {"in_collective", &last};
    }
    return {"waiting", unmatched};
  }

  Json rank_json(int rank) const {
    const auto& [after, worker] = logs_[rank];
    const auto [state, call] = state_of(rank);
    Json json{{"rank", rank}, {"state", state}, {"after", after ? Json(*after) : Json()}};
    const bool has_place = worker.is_object() && !worker.at("position").is_null();
    json.update(has_place ? place_of(worker.at("position"))
                          : Json{{"file", nullptr},
                                 {"line", nullptr},
                                 {"code", nullptr},
                                 {"callers", Json::array()},
                                 {"function", nullptr}});
    json["call"] = shown_call(call);
    json["is_advancing"] = is_advancing(rank);
    return json;
  }

  // True if the ranks that lack a call wait for others themselves, so that the cause may lie further on.
  bool is_knock_on(const MatchedCalls& calls) const {
    return std::ranges::none_of(calls, [&](const auto& each) {
      return each.second == nullptr && first_unmatched(each.first) == nullptr;
    });
  }

  static Json parting_json(const Sequence& sequence, int64_t number, const char* differs) {
    Json calls = Json::array();
    for (const auto& [rank, call] : sequence.at(number))
      calls.push_back({{"rank", rank}, {"call", shown_call(call)}});
    return {{"number", number}, {"differs", differs}, {"calls", calls}};
  }

  // After an error, a missing call means nothing: the run ended before the rank could make it.
  Json partings(bool counts_missing) const {
    const Sequence* best = nullptr;
    int64_t best_number = 0;
    std::tuple<bool, bool, ptrdiff_t> best_order;
    for (const auto& [name, sequence] : sequences_) {
      const std::optional<int64_t> number = sequence.first_difference();
      if (!number) continue;
      const bool is_missing = sequence.difference(*number) == Difference::missing;
      if (is_missing && !counts_missing) continue;
      const MatchedCalls calls = sequence.at(*number);
      const auto& [rank, call] = *std::ranges::find_if(calls, [](const auto& each) { return each.second; });
      const std::tuple order{is_missing, is_missing && is_knock_on(calls), call - &calls_of(rank).front()};
      if (best != nullptr && order >= best_order) continue;
      best = &sequence;
      best_number = *number;
      best_order = order;
    }
    Json found = Json::array();
    if (best == nullptr) return found;
    if (const auto skipped = first_skipped_line(*best, best_number))
      found.push_back(parting_json(*best, *skipped, "line"));
    constexpr std::array kNames{"collective", "sizes", "missing"};
    found.push_back(
        parting_json(*best, best_number, kNames.at(static_cast<size_t>(best->difference(best_number)))));
    return found;
  }

  const std::vector<RankLog>& logs_;
  std::map<std::string, Sequence> sequences_;
};

Json analyse(const std::vector<RankLog>& logs, bool is_timeout) {
  if (std::ranges::all_of(logs, [](const RankLog& log) { return log.worker.is_null(); })) return {};
  try {
    Json hang = Analysis(logs).hang(is_timeout);
    // What cannot be put into words is damaged too.
    std::ignore = positions_text(hang) + partings_text(hang);
    return hang;
  } catch (const Json::exception&) {
    return {};
  }
}

}  // namespace

Json describe_hang(const std::vector<RankLog>& logs) { return analyse(logs, true); }

Json describe_mismatch(const std::vector<RankLog>& logs) {
  Json hang = analyse(logs, false);
  if (hang.is_null() || hang["partings"].empty()) return {};
  // The workers were ended before they could be asked, so their places are those of their calls.
  hang["ranks"] = Json::array();
  return hang;
}

}  // namespace lockstep
