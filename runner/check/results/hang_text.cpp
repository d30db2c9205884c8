#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "core/format.h"
#include "results/hang.h"

namespace lockstep {
namespace {

std::string text_at(const Json& object, const char* key) {
  return object.at(key).is_null() ? "" : object.at(key).get<std::string>();
}

std::string joined(std::vector<std::string> parts, std::string_view separator) {
  std::erase(parts, "");
  return fmt::format("{}", fmt::join(parts, separator));
}

std::string in_brackets(const std::string& text) { return text.empty() ? "" : " (" + text + ")"; }

// "at model.py:12 from model.py:40", or "".
std::string place_text(const Json& place) {
  if (place.at("file").is_null()) return "";
  const Json& callers = place.at("callers");
  return "at " + file_and_line(place) + (callers.empty() ? "" : " from " + file_and_line(callers.at(0)));
}

std::string details_of(const Json& call, bool names_group = true) {
  const std::string function = text_at(call, "function");
  const bool is_indirect = !function.empty() && function != text_at(call, "collective");
  return in_brackets(joined({text_at(call, "sizes"), names_group ? group_text(call) : "",
                             is_indirect ? "through " + function : "", place_text(call)},
                            ", "));
}

std::string position_text(const Json& rank) {
  const std::string state = text_at(rank, "state");
  if (state == "silent") return activity_text(rank);
  const std::string text = activity_text(rank) + " after " + text_at(rank, "after");
  const Json& call = rank.at("call");
  if (state == "in_collective") return text + details_of(call);
  return text + in_brackets(place_text(rank)) +
         (call.is_null() ? "" : ", with an unmatched " + collective_text(call) + details_of(call));
}

// Lists the ranks that have the same text together.
std::vector<std::pair<std::vector<int>, std::string>> by_text(const Json& entries, const auto& text_of) {
  std::vector<std::pair<std::vector<int>, std::string>> parts;
  for (const Json& entry : entries) {
    const std::string text = text_of(entry);
    auto part = std::ranges::find_if(parts, [&](const auto& each) { return each.second == text; });
    if (part == parts.end()) part = parts.insert(part, {{}, text});
    part->first.push_back(entry.at("rank").get<int>());
  }
  return parts;
}

std::string parting_text(const Json& parting, const Json& ranks) {
  const auto text_of = [&](const Json& entry) -> std::string {
    const Json& call = entry.at("call");
    if (call.is_null()) return "had not made it";
    const bool is_told = std::ranges::any_of(ranks, [&](const Json& rank) {
      return rank.at("rank") == entry.at("rank") && rank.at("call") == call;
    });
    return "called " + collective_text(call) + (is_told ? "" : details_of(call, false));
  };
  std::vector<std::string> parts;
  for (const auto& [members, text] : by_text(parting.at("calls"), text_of))
    parts.push_back(rank_list(members) + " " + text);
  return parting_heading(parting) + ": " + joined(parts, ", ");
}

}  // namespace

std::string file_and_line(const Json& place) {
  if (place.at("file").is_null()) return "";
  return fmt::format("{}:{}", std::filesystem::path(text_at(place, "file")).filename().string(),
                     place.at("line").get<int64_t>());
}

std::string collective_text(const Json& call) {
  std::string name = text_at(call, "collective");
  if (call.at("peer").is_null()) return name;
  const bool is_to = name == "send" || name == "reduce" || name == "gather";
  return fmt::format("{} {} rank {}", name, is_to ? "to" : "from", call.at("peer").get<int>());
}

std::string group_text(const Json& call) {
  auto ranks = call.at("group_ranks").get<std::vector<int>>();
  std::ranges::sort(ranks);
  return fmt::format("group {} of {}", text_at(call, "group"), rank_list(ranks));
}

std::string activity_text(const Json& rank) {
  const std::string state = text_at(rank, "state");
  const Json& call = rank.at("call");
  if (state == "in_collective") return "in " + collective_text(call);
  if (state == "silent") return "silent (stopped, or its host is down)";
  if (state == "unknown") return "at an unknown line";
  if (state == "idle") return "in no collective (its code had returned)";
  if (state == "ended") return "in no collective (its Python process had ended)";
  if (const std::string function = text_at(rank, "function"); !function.empty()) return "in " + function;
  if (state == "waiting") return "waiting";
  // NCCL's collectives block some later kernel, and DDP waits in C++.
  return call.is_null() ? "in no collective" : "running or blocked";
}

std::string positions_text(const Json& hang) {
  std::vector<std::string> parts;
  const auto text_of = [](const Json& rank) {
    return position_text(rank) +
           (rank.at("is_advancing").get<bool>() ? ", and still calling collectives" : "");
  };
  for (const auto& [ranks, text] : by_text(hang.at("ranks"), text_of))
    parts.push_back(fmt::format("{} {} {}", rank_list(ranks), ranks.size() == 1 ? "was" : "were", text));
  return joined(parts, "; ");
}

std::string parting_heading(const Json& parting) {
  std::string which = fmt::format("call {}", parting.at("number").get<int64_t>());
  for (const Json& entry : parting.at("calls")) {
    const Json& call = entry.at("call");
    if (call.is_null()) continue;
    const std::string name = text_at(call, "collective");
    if (name == "send" || name == "recv") {
      const int own = entry.at("rank");
      const int peer = call.at("peer");
      which = fmt::format("message {} from rank {} to rank {}", parting.at("number").get<int64_t>(),
                          name == "send" ? own : peer, name == "send" ? peer : own);
    }
    which += " in " + group_text(call);
    break;
  }
  const std::string differs = text_at(parting, "differs");
  if (differs == "line") return which + " comes from different lines";
  // The rank that lacks it may only be slow.
  if (differs == "missing") return "the first unmatched call is " + which;
  return "the ranks part at " + which + (differs == "sizes" ? ", with different sizes" : "");
}

std::string partings_text(const Json& hang) {
  std::vector<std::string> parts;
  for (const Json& parting : hang.at("partings")) parts.push_back(parting_text(parting, hang.at("ranks")));
  if (!parts.empty() && hang.at("has_dropped_calls").get<bool>())
    parts.emplace_back("only the latest calls were compared");
  return joined(parts, "; ");
}

std::string abort_message(const std::string& output) {
  // libstdc++ prints this after "terminate called after throwing an instance of ...".
  constexpr std::string_view kMark = "  what():  ";
  constexpr size_t kMaxLength = 600;
  const size_t mark = output.rfind(kMark);
  if (mark == std::string::npos) return "";
  const size_t begin = mark + kMark.size();
  return output.substr(begin, std::min(output.find('\n', begin) - begin, kMaxLength));
}

}  // namespace lockstep
