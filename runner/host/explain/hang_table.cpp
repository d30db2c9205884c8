#include "explain/hang_table.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"
#include "core/printable.h"
#include "results/hang.h"
#include "terminal/table.h"

namespace lockstep::explain {
namespace {

// Adds a row for the place and one for each of its callers, below a line that says what happened there.
void add_place(const Json& place, Table& table) {
  if (place.at("file").is_null()) return;
  const auto add = [&](const char* word, const Json& each) {
    table.add_row({fmt::format("  {} {}", word, printable_line(file_and_line(each))),
                   printable_line(each.at("code").get<std::string>())});
  };
  add("at  ", place);
  for (const Json& caller : place.at("callers")) add("from", caller);
}

std::string call_text(const Json& call) {
  const auto sizes = call.at("sizes").get<std::string>();
  return printable_line(fmt::format("{}{}{} in {}", collective_text(call), sizes.empty() ? "" : " of ", sizes,
                                    group_text(call)));
}

void add_rank(const Json& rank, Table& table) {
  const auto state = rank.at("state").get<std::string>();
  const Json& call = rank.at("call");
  std::string text = state == "in_collective" ? "in " + call_text(call) : activity_text(rank);
  if (!rank.at("after").is_null()) text += ", after " + rank.at("after").get<std::string>();
  if (rank.at("is_advancing").get<bool>()) text += ", and still calling collectives";
  table.add_line(fmt::format("rank {}: {}", rank.at("rank").get<int>(), printable_line(text)));
  add_place(rank, table);
  if (state == "in_collective" || call.is_null()) return;
  table.add_line("  with an unmatched " + call_text(call));
  add_place(call, table);
}

std::string parting_table(const Json& parting, const Json& ranks) {
  Table table;
  for (const Json& entry : parting.at("calls")) {
    const Json& call = entry.at("call");
    table.add_line(fmt::format("rank {}: {}", entry.at("rank").get<int>(),
                               call.is_null() ? "had not made it" : call_text(call)));
    const bool is_shown = std::ranges::any_of(ranks, [&](const Json& rank) {
      return rank.at("rank") == entry.at("rank") && rank.at("call") == call;
    });
    if (!call.is_null() && !is_shown) add_place(call, table);
  }
  return fmt::format("\n{}\n{}", printable_line(parting_heading(parting)), table.render("  "));
}

}  // namespace

Json hang_lines(const Json& hang) {
  constexpr size_t kMaxLines = 5;
  std::vector<const Json*> places;
  for (const Json& parting : hang.at("partings")) {
    for (const Json& entry : parting.at("calls")) places.push_back(&entry.at("call"));
  }
  for (const Json& rank : hang.at("ranks")) places.push_back(&rank);
  std::erase_if(places, [](const Json* place) { return place->is_null() || place->at("file").is_null(); });
  Json lines = Json::array();
  const auto add = [&](const Json& place, const char* state) {
    const auto is_same = [&](const Json& each) {
      return each.at("file") == place.at("file") && each.at("line") == place.at("line");
    };
    if (lines.size() == kMaxLines || std::ranges::any_of(lines, is_same)) return;
    lines.push_back({{"file", place.at("file")},
                     {"line", place.at("line")},
                     {"code", place.at("code")},
                     {"state", state},
                     {"note", ""}});
  };
  for (const Json* place : places) {
    add(*place, place->contains("collective") ? "differs" : "suspect");
    if (!place->at("callers").empty()) add(place->at("callers").front(), "suspect");
  }
  return lines;
}

std::string hang_table(const Json& hang) {
  try {
    Table table;
    for (const Json& rank : hang.at("ranks")) add_rank(rank, table);
    std::string text = hang.at("ranks").empty() ? "" : "\nwhere each rank was\n" + table.render("  ");
    for (const Json& parting : hang.at("partings")) text += parting_table(parting, hang.at("ranks"));
    if (hang.at("has_dropped_calls").get<bool>()) text += "\nOnly the latest calls were compared.\n";
    return text;
  } catch (const std::exception& error) {
    throw InputError({}, fmt::format("the combination's 'hang' in run.json is damaged: {}", error.what()));
  }
}

}  // namespace lockstep::explain
