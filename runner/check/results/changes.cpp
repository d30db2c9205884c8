#include "results/changes.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "os/document.h"

namespace lockstep {
namespace {

// In the order of Drift::Cause.
constexpr std::array<std::string_view, 4> kCauses{"computation", "inputs", "case", "files"};

constexpr std::array kChangeLists{std::pair{"newly_failing", &Changes::newly_failing},
                                  std::pair{"fixed", &Changes::fixed},
                                  std::pair{"still_failing", &Changes::still_failing},
                                  std::pair{"new", &Changes::added},
                                  std::pair{"gone", &Changes::gone},
                                  std::pair{"untested", &Changes::untested},
                                  std::pair{"other", &Changes::other}};

Json status_json(const std::optional<Status>& status) { return status ? Json(name_of(*status)) : Json(); }

std::optional<Status> status_from(const Json& json) {
  if (json.is_null()) return std::nullopt;
  if (const auto status = parse_status(json.get<std::string>())) return status;
  throw std::invalid_argument("unknown status " + json_text(json));
}

Json drift_json(const Drift& drift) {
  Json json;
  json["reference"] = drift.reference;
  json["cause"] = kCauses.at(static_cast<size_t>(drift.cause));
  json["tap"] = drift.tap;
  json["sample"] = drift.sample;
  json["changed_taps"] = drift.changed_taps;
  json["taps"] = drift.taps;
  json["relative_change"] = or_null(drift.relative_change);
  json["output_change"] = or_null(drift.output_change);
  json["estimated"] = drift.estimated;
  json["detail"] = drift.detail;
  return json;
}

Drift drift_from(const Json& json) {
  const auto* cause = std::ranges::find(kCauses, json.at("cause").get<std::string>());
  if (cause == kCauses.end()) throw std::invalid_argument("unknown cause " + json_text(json.at("cause")));
  return {json.at("reference").get<std::string>(),
          static_cast<Drift::Cause>(cause - kCauses.begin()),
          json.at("tap").get<std::string>(),
          json.at("sample").get<int64_t>(),
          json.at("changed_taps").get<int64_t>(),
          json.at("taps").get<int64_t>(),
          optional_at<double>(json, "relative_change"),
          optional_at<double>(json, "output_change"),
          json.at("estimated").get<bool>(),
          json.at("detail").get<std::string>()};
}

}  // namespace

std::vector<Change> other_status_changes(const Changes& changes) {
  std::vector<Change> found;
  std::ranges::copy_if(changes.still_failing, std::back_inserter(found),
                       [](const Change& each) { return each.before != each.now; });
  found.insert(found.end(), changes.other.begin(), changes.other.end());
  return found;
}

std::string describe(const Change& change, std::string_view quote) {
  if (!change.before) return "";
  std::string text = fmt::format("was {0}{1}{0}", quote, name_of(*change.before));
  if (change.now && change.now != Status::pass)
    text += fmt::format(", now {0}{1}{0}", quote, name_of(*change.now));
  return text;
}

std::string describe(const ErrorIncrease& rise) {
  if (rise.now) return fmt::format("the relative error rose from {:.2g} to {:.2g}", rise.before, *rise.now);
  return fmt::format("the relative error was {:.2g}, and now there is a NaN, an infinity or a wrong shape",
                     rise.before);
}

std::string describe(const Drift& drift) {
  const auto size = [&](const char* lead, const std::optional<double>& change) {
    return change ? fmt::format("{} by {}{:.2g}", lead, drift.estimated ? "about " : "", *change) : "";
  };
  return fmt::format("{} of {} taps changed, first {} in sample {}{}{}; {}", drift.changed_taps, drift.taps,
                     drift.tap, drift.sample, size("", drift.relative_change),
                     size(", and the output", drift.output_change), drift.detail);
}

std::string describe(const NoiseIncrease& rise) {
  return fmt::format("the noise ratio{} rose from {:.3g} to {:.3g}, and its limit is {:.3g}",
                     rise.tap.empty() ? "" : " of " + rise.tap, rise.before, rise.now, rise.limit);
}

Json to_json(const Changes& changes) {
  Json json;
  json["baseline"] = changes.baseline;
  for (const auto& [key, list] : kChangeLists) {
    Json& entries = json[key] = Json::array();
    for (const Change& each : changes.*list) {
      entries.push_back({{"id", each.id},
                         {"before", status_json(each.before)},
                         {"now", status_json(each.now)},
                         {"reason", each.reason}});
    }
  }
  for (const char* key : {"environment", "drift", "creep", "worse"}) json[key] = Json::array();
  for (const auto& [name, before, now] : changes.environment)
    json["environment"].push_back({{"name", name}, {"before", before}, {"now", now}});
  for (const Drift& each : changes.drift) json["drift"].push_back(drift_json(each));
  for (const auto& [id, tap, before, now, limit] : changes.rising_noise)
    json["creep"].push_back({{"id", id}, {"tap", tap}, {"before", before}, {"now", now}, {"limit", limit}});
  for (const auto& [id, before, now] : changes.worse)
    json["worse"].push_back({{"id", id}, {"before", before}, {"now", or_null(now)}});
  json["references_checked"] = changes.references_checked;
  json["unchecked"] = changes.unchecked;
  return json;
}

Changes changes_from_json(const Json& json) {
  const auto text = [](const Json& object, const char* key) { return object.at(key).get<std::string>(); };
  Changes changes{.baseline = text(json, "baseline")};
  for (const auto& [key, list] : kChangeLists) {
    // Files of 0.1.0 have neither `other` nor `worse`.
    if (list == &Changes::other && !json.contains(key)) continue;
    for (const Json& each : json.at(key)) {
      (changes.*list)
          .push_back({text(each, "id"), status_from(each.at("before")), status_from(each.at("now")),
                      text(each, "reason")});
    }
  }
  for (const Json& each : json.at("environment"))
    changes.environment.push_back({text(each, "name"), text(each, "before"), text(each, "now")});
  for (const Json& each : json.at("drift")) changes.drift.push_back(drift_from(each));
  for (const Json& each : json.at("creep")) {
    changes.rising_noise.push_back({text(each, "id"), text(each, "tap"), each.at("before").get<double>(),
                                    each.at("now").get<double>(), each.at("limit").get<double>()});
  }
  for (const Json& each : json.value("worse", Json::array()))
    changes.worse.push_back(
        {text(each, "id"), each.at("before").get<double>(), optional_at<double>(each, "now")});
  json.at("references_checked").get_to(changes.references_checked);
  json.at("unchecked").get_to(changes.unchecked);
  return changes;
}

}  // namespace lockstep
