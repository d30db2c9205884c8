#include "results/run_record.h"

#include <stdexcept>

#include "cases/patch_precision.h"
#include "cases/reference_case.h"
#include "core/error.h"
#include "core/untrusted_json.h"
#include "os/document.h"
#include "results/run_paths.h"

namespace lockstep {
namespace {

constexpr int kRunSchema = 1;

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json divergence_json(const Verdict& verdict) {
  if (!verdict.first_divergence) return {};
  const Divergence& divergence = *verdict.first_divergence;
  Json json;
  json["tap"] = divergence.tap;
  json["sample"] = divergence.sample;
  json["ranks"] = divergence.ranks;
  json["noise_ratio"] = or_null(divergence.noise_ratio);
  json["relative_error"] = or_null(divergence.relative_error);
  json["kind"] = verdict.kind;
  json["detail"] = divergence.detail;
  json["in_twin"] = verdict.from_twin;
  json["in_warm_up"] = divergence.is_in_warm_up;
  json["of_parameter"] = divergence.is_of_parameter;
  json["key"] = text_or_null(divergence.key);
  json["largest_error"] = or_null(divergence.largest_error);
  add_step_and_state(divergence, json);
  return json;
}

void add_taps(const Verdict& verdict, Json& json) {
  json["taps"] = nullptr;
  json["uncompared"] = nullptr;
  if (!verdict.measured) return;
  json["taps"]["compared"] = verdict.compared;
  const auto add = [&](const char* key, const std::vector<std::string>& taps) {
    json["taps"][key] = taps.size();
    json["uncompared"][key] = taps;
  };
  add("unaligned", verdict.unaligned);
  add("missing", verdict.missing);
  add("inconclusive", verdict.inconclusive);
}

Json to_json(const CombinationRecord& record) {
  Json json = combination_json(record.id, record.case_name, record.cell);
  json["status"] = name_of(record.verdict.status);
  json["reason"] = text_or_null(record.verdict.reason);
  json["weights"] = text_or_null(record.verdict.weights);
  json["seconds"] = or_null(record.seconds);
  add_taps(record.verdict, json);
  json["basis"] = record.verdict.basis ? to_json(*record.verdict.basis) : Json();
  json["noise_ratio"] = or_null(record.noise_ratio);
  json["first_divergence"] = divergence_json(record.verdict);
  json["steps"] = to_json(record.steps);
  json["approximate"] = to_json(record.approximation);
  json["hang"] = record.hang;
  json["against_one_rank"] = record.verdict.against_one_rank;
  json["inferred"] = record.inferred;
  json["python"] = record.python;
  json["activations"] = or_null(record.activations);
  json["reference"] = or_null(record.reference);
  json["oracle"] = or_null(record.oracle);
  json["backward"] = nullptr;
  if (record.backward)
    json["backward"] = {{"batch", record.backward->size}, {"shards", record.backward->shards}};
  json["twin"] = nullptr;
  if (record.twin) {
    json["twin"]["id"] = record.twin->id;
    json["twin"]["activations"] = or_null(record.twin->activations);
    json["twin"]["autocast_off"] = record.twin->autocast_off;
  }
  json["rerun"] = record.rerun;
  return json;
}

template <typename T>
T known(const std::optional<T>& parsed, const Json& text) {
  if (!parsed) throw std::invalid_argument("unknown value " + json_text(text));
  return *parsed;
}

Cell cell_from(const Json& json) {
  Cell cell;
  json.at("preset").get_to(cell.preset);
  json.at("seed").get_to(cell.seed);
  cell.dtype = known(parse_dtype(json.at("dtype").get<std::string>()), json.at("dtype"));
  json.at("batch").get_to(cell.batch);
  cell.trim = json.at("padding") == "trim";
  json.at("patch").get_to(cell.patch);
  cell.layout = layout_from_json(json.at("layout"));
  return cell;
}

Verdict verdict_from(const Json& json) {
  Verdict verdict;
  verdict.status = known(parse_status(json.at("status").get<std::string>()), json.at("status"));
  verdict.reason = optional_at<std::string>(json, "reason").value_or("");
  if (json.contains("weights")) verdict.weights = optional_at<std::string>(json, "weights").value_or("");
  verdict.against_one_rank = json.value("against_one_rank", false);
  verdict.measured = !json.at("taps").is_null();
  if (verdict.measured) {
    json.at("taps").at("compared").get_to(verdict.compared);
    const Json& uncompared = json.at("uncompared");
    uncompared.at("unaligned").get_to(verdict.unaligned);
    uncompared.at("missing").get_to(verdict.missing);
    uncompared.at("inconclusive").get_to(verdict.inconclusive);
  }
  if (const Json basis = json.value("basis", Json()); !basis.is_null())
    verdict.basis = basis_from_json(basis);
  if (const Json& found = json.at("first_divergence"); !found.is_null()) {
    Divergence divergence;
    found.at("tap").get_to(divergence.tap);
    found.at("sample").get_to(divergence.sample);
    found.at("ranks").get_to(divergence.ranks);
    divergence.noise_ratio = optional_at<double>(found, "noise_ratio");
    divergence.relative_error = optional_at<double>(found, "relative_error");
    found.at("detail").get_to(divergence.detail);
    divergence.is_in_warm_up = found.value("in_warm_up", false);
    divergence.is_of_parameter = found.value("of_parameter", false);
    if (found.contains("largest_error")) {
      divergence.key = optional_at<std::string>(found, "key").value_or("");
      divergence.largest_error = optional_at<double>(found, "largest_error");
    }
    read_step_and_state(found, divergence);
    verdict.first_divergence = std::move(divergence);
    verdict.set_kind(known(parse_divergence_kind(found.at("kind").get<std::string>()), found.at("kind")));
    found.at("in_twin").get_to(verdict.from_twin);
  }
  return verdict;
}

CombinationRecord combination_from(const Json& json) {
  CombinationRecord record = named_combination(json);
  record.verdict = verdict_from(json);
  record.seconds = optional_at<double>(json, "seconds");
  record.noise_ratio = optional_at<double>(json, "noise_ratio");
  record.activations = optional_at<std::string>(json, "activations");
  record.reference = optional_at<std::string>(json, "reference");
  record.oracle = optional_at<std::string>(json, "oracle");
  if (const Json& twin = json.at("twin"); !twin.is_null()) {
    record.twin = {twin.at("id").get<std::string>(), optional_at<std::string>(twin, "activations")};
    // Older files record this only in the id.
    record.twin->autocast_off =
        twin.value("autocast_off", record.twin->id.find(kAutocastOff) != std::string::npos);
  }
  if (const Json backward = json.value("backward", Json()); !backward.is_null())
    record.backward = {integer_in<int64_t>(backward.at("batch")), integer_in<int>(backward.at("shards"))};
  record.steps = step_errors_from_json(json.value("steps", Json()));
  record.approximation = approximation_from_json(json.value("approximate", Json()));
  record.hang = json.value("hang", Json());
  record.inferred = json.value("inferred", Json());
  record.python = json.value("python", Json());
  json.at("rerun").get_to(record.rerun);
  return record;
}

}  // namespace

std::string CombinationRecord::reference_case_name() const {
  return verdict.against_one_rank ? one_rank_case_name(case_name, cell.patch) : case_name;
}

Json combination_json(const std::string& id, const std::string& case_name, const Cell& cell) {
  Json json;
  json["id"] = id;
  json["case"] = case_name;
  json["preset"] = cell.preset;
  json["seed"] = cell.seed;
  json["dtype"] = name_of(cell.dtype);
  json["batch"] = cell.batch;
  json["padding"] = cell.trim ? "trim" : "keep";
  json["patch"] = cell.patch;
  json["layout"] = layout_json(cell.layout);
  return json;
}

CombinationRecord named_combination(const Json& json) {
  CombinationRecord record;
  json.at("id").get_to(record.id);
  json.at("case").get_to(record.case_name);
  record.cell = cell_from(json);
  return record;
}

int exit_code_for(const RunRecord& record) {
  std::vector<Status> statuses;
  statuses.reserve(record.combinations.size() + 1);
  for (const CombinationRecord& each : record.combinations) statuses.push_back(each.verdict.status);
  if (!record.stopped.empty()) statuses.push_back(Status::not_run);
  return exit_code(statuses);
}

Json to_json(const RunRecord& record) {
  Json json;
  json["schema"] = kRunSchema;
  json["environment"] = record.environment;
  json["stopped"] = text_or_null(record.stopped);
  json["seconds"] = record.seconds;
  json["cached"] = record.cached;
  json["ended"] = text_or_null(record.ended);
  json["origin"]["cases"] = record.origin.case_files;
  json["origin"]["set"] = record.origin.overrides;
  json["origin"]["device"] = record.origin.device;
  json["changes"] = record.changes;
  Json& combinations = json["combinations"] = Json::array();
  for (const CombinationRecord& each : record.combinations) combinations.push_back(to_json(each));
  return json;
}

void write_run_record(const std::filesystem::path& folder, const RunRecord& record) {
  write_document(RunPaths{folder}.record(), to_json(record));
}

RunRecord read_run_record(const std::filesystem::path& folder) {
  const std::filesystem::path file = RunPaths{folder}.record();
  const Json json = read_document(file, kRunSchema);
  try {
    RunRecord record;
    record.environment = json.at("environment");
    record.cached = json.value("cached", record.cached);
    record.stopped = optional_at<std::string>(json, "stopped").value_or("");
    json.at("seconds").get_to(record.seconds);
    record.ended = optional_at<std::string>(json, "ended").value_or("");
    if (const auto origin = json.find("origin"); origin != json.end()) {
      origin->at("cases").get_to(record.origin.case_files);
      origin->at("set").get_to(record.origin.overrides);
      origin->at("device").get_to(record.origin.device);
    }
    record.changes = json.value("changes", Json());
    for (const Json& each : json.at("combinations")) record.combinations.push_back(combination_from(each));
    return record;
  } catch (const std::exception& error) {
    throw InputError({file.string()}, std::string("it is damaged: ") + error.what());
  }
}

}  // namespace lockstep
