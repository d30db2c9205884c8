#include "results/journal.h"

#include <algorithm>

#include "core/untrusted_json.h"
#include "os/document.h"
#include "os/file_io.h"

namespace lockstep {
namespace {

constexpr int kJournalSchema = 1;

struct Encoder {
  Json operator()(const event::Joined& joined) const {
    return {{"event", "joined"},
            {"rank", joined.rank},
            {"host", joined.host},
            {"pid", joined.pid},
            {"environment", joined.environment}};
  }
  Json operator()(const event::Started& started) const {
    Json line{{"event", "started"}, {"run", started.run}};
    if (started.rank) line["rank"] = *started.rank;
    return line;
  }
  Json operator()(const event::Loaded& loaded) const { return {{"event", "loaded"}, {"run", loaded.run}}; }
  Json operator()(const event::Parted& parted) const { return {{"event", "parted"}, {"run", parted.run}}; }
  Json operator()(const event::Ended& ended) const {
    return {{"event", "ended"}, {"run", ended.run}, {"outcome", to_json(ended.outcome)}};
  }
  Json operator()(const event::Overdue& overdue) const {
    return {{"event", "overdue"},
            {"rank", overdue.rank},
            {"run", overdue.run},
            {"after", overdue.where.after},
            {"collective", overdue.where.collective},
            {"worker", overdue.worker},
            {"asking", overdue.is_asking}};
  }
  Json operator()(const event::Died& died) const {
    return {{"event", "died"},       {"rank", died.rank},           {"host", died.host},
            {"signal", died.signal}, {"exit_code", died.exit_code}, {"microseconds", died.microseconds}};
  }
  Json operator()(const event::Failed& failed) const {
    Json line{{"event", "failed"}, {"reason", failed.reason}, {"bad_input", failed.bad_input}};
    for (const auto& [where, message] : failed.diagnostics)
      line["diagnostics"].push_back({{"file", where.file}, {"message", message}});
    return line;
  }
  Json operator()(const event::Closed& /*closed*/) const { return {{"event", "closed"}}; }
  Json operator()(const event::Step& step) const {
    return {{"event", "step"}, {"name", step.name}, {"loading", step.is_loading}};
  }
  Json operator()(const event::Checked& checked) const {
    return {{"event", "checked"}, {"name", checked.name}, {"problem", checked.problem}};
  }
  Json operator()(const event::Result& result) const {
    return {{"event", "result"}, {"value", result.value}};
  }
};

std::optional<Event> event_from_json(const Json& line) {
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
    return event::Overdue{number("rank"),
                          text("run"),
                          {text("after"), text("collective")},
                          line.value("worker", Json()),
                          line.value("asking", false)};
  }
  if (kind == "died") {
    return event::Died{number("rank"), text("host"), number("signal"), number("exit_code"),
                       integer_in<int64_t>(line.at("microseconds"))};
  }
  if (kind == "failed") {
    event::Failed failed{text("reason"), line.at("bad_input").get<bool>()};
    for (const Json& each : line.value("diagnostics", Json::array()))
      failed.diagnostics.push_back(
          {{each.at("file").get<std::string>()}, each.at("message").get<std::string>()});
    return failed;
  }
  if (kind == "closed") return event::Closed{};
  if (kind == "step") return event::Step{text("name"), line.at("loading").get<bool>()};
  if (kind == "checked") return event::Checked{text("name"), text("problem")};
  if (kind == "result") return event::Result{line.at("value")};
  return std::nullopt;
}

}  // namespace

std::string encode_event(const Event& event) {
  Json line{{"schema", kJournalSchema}};
  line.update(std::visit(Encoder{}, event));
  return json_text(line) + "\n";
}

std::optional<Event> decode_event(std::string_view line, const std::filesystem::path& journal) {
  Json json = parse_shallow(line.substr(std::min(line.find('{'), line.size())));
  if (!json.is_object() || !json["schema"].is_number_integer()) return std::nullopt;
  if (json["schema"] > kJournalSchema)
    throw InputError({journal.string()}, "it was written by a later lockstep");
  try {
    return event_from_json(json);
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

void append_event(const std::filesystem::path& journal, const Event& event) {
  append_to_file(journal, encode_event(event));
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
      if (auto event = decode_event(rest.substr(0, end), journal)) events.push_back(std::move(*event));
      rest.remove_prefix(end + 1);
      offset += end + 1;
    }
  }
  return events;
}

}  // namespace lockstep
