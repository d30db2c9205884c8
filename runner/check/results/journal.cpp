#include "results/journal.h"

#include <optional>
#include <string_view>

#include "core/error.h"
#include "core/untrusted_json.h"
#include "os/document.h"
#include "os/file_io.h"

namespace lockstep {
namespace {

constexpr int kJournalSchema = 1;

struct Encoder {
  Json& line;

  void operator()(const event::Joined& joined) const {
    line["event"] = "joined";
    line["rank"] = joined.rank;
    line["host"] = joined.host;
    line["pid"] = joined.pid;
    line["environment"] = joined.environment;
  }
  void operator()(const event::Started& started) const {
    line["event"] = "started";
    line["run"] = started.run;
    if (started.rank) line["rank"] = *started.rank;
  }
  void operator()(const event::Loaded& loaded) const {
    line["event"] = "loaded";
    line["run"] = loaded.run;
  }
  void operator()(const event::Parted& parted) const {
    line["event"] = "parted";
    line["run"] = parted.run;
  }
  void operator()(const event::Ended& ended) const {
    line["event"] = "ended";
    line["run"] = ended.run;
    line["outcome"] = to_json(ended.outcome);
  }
  void operator()(const event::Overdue& overdue) const {
    line["event"] = "overdue";
    line["rank"] = overdue.rank;
    line["run"] = overdue.run;
    line["after"] = overdue.where.after;
    line["collective"] = overdue.where.collective;
  }
  void operator()(const event::Died& died) const {
    line["event"] = "died";
    line["rank"] = died.rank;
    line["host"] = died.host;
    line["signal"] = died.signal;
    line["exit_code"] = died.exit_code;
    line["microseconds"] = died.microseconds;
  }
  void operator()(const event::Failed& failed) const {
    line["event"] = "failed";
    line["reason"] = failed.reason;
    line["bad_input"] = failed.bad_input;
  }
  void operator()(const event::Closed& /*closed*/) const { line["event"] = "closed"; }
};

std::optional<Event> decode(const Json& line) {
  const auto text = [&](const char* key) { return line.at(key).get<std::string>(); };
  const auto number = [&](const char* key) { return integer_in<int>(line.at(key)); };
  const std::string kind = text("event");
  if (kind == "joined") {
    return event::Joined{number("rank"), text("host"), number("pid"), line.at("environment")};
  }
  if (kind == "started")
    return event::Started{text("run"), line.contains("rank") ? std::optional(number("rank")) : std::nullopt};
  if (kind == "loaded") return event::Loaded{text("run")};
  if (kind == "parted") return event::Parted{text("run")};
  if (kind == "ended") return event::Ended{text("run"), outcome_from_json(line.at("outcome"))};
  if (kind == "overdue") {
    return event::Overdue{number("rank"), text("run"), {text("after"), text("collective")}};
  }
  if (kind == "died") {
    return event::Died{number("rank"), text("host"), number("signal"), number("exit_code"),
                       integer_in<int64_t>(line.at("microseconds"))};
  }
  if (kind == "failed") return event::Failed{text("reason"), line.at("bad_input").get<bool>()};
  if (kind == "closed") return event::Closed{};
  return std::nullopt;
}

std::optional<Event> parse_line(std::string_view text, const std::filesystem::path& journal) {
  Json line = parse_shallow(text);
  if (!line.is_object() || !line["schema"].is_number_integer()) return std::nullopt;
  if (line["schema"] > kJournalSchema)
    throw InputError({journal.string()}, "it was written by a later lockstep");
  try {
    return decode(line);
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace

void append_event(const std::filesystem::path& journal, const Event& event) {
  Json line;
  line["schema"] = kJournalSchema;
  std::visit(Encoder{line}, event);
  append_to_file(journal, json_text(line) + "\n");
}

JournalReader::JournalReader(const std::vector<std::filesystem::path>& journals) {
  for (const auto& journal : journals) cursors_.push_back({journal});
}

std::vector<Event> JournalReader::read_new() {
  std::vector<Event> events;
  for (auto& [journal, offset] : cursors_) {
    if (!std::filesystem::exists(journal)) continue;
    const std::string text = read_file(journal, offset);
    std::string_view rest = text;
    for (size_t end = rest.find('\n'); end != std::string_view::npos; end = rest.find('\n')) {
      if (auto event = parse_line(rest.substr(0, end), journal)) events.push_back(std::move(*event));
      rest.remove_prefix(end + 1);
      offset += end + 1;
    }
  }
  return events;
}

}  // namespace lockstep
