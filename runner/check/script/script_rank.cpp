#include "script/script_rank.h"

#include <algorithm>

#include "compare/weight_digests.h"
#include "core/untrusted_json.h"
#include "os/document.h"

namespace lockstep {
namespace {

std::string module_holding(const std::string& name) {
  const size_t dot = name.rfind('.');
  return dot == std::string::npos ? "" : name.substr(0, dot);
}

}  // namespace

std::vector<Spread> spreads_from(const Json& spreads, const Layout& layout) {
  if (spreads.empty()) return {};
  std::vector<Spread> all;
  for (const NamedAxis& axis : layout.axes()) {
    const Json given = spreads.value(axis.name, Json::object());
    const std::string kind = given.value("kind", "");
    Spread& spread = all.emplace_back();
    if (kind == "replicated") spread.kind = Spread::Kind::replicated;
    if (kind == "partial") spread.kind = Spread::Kind::partial;
    if (kind == "shard")
      spread = {Spread::Kind::shard, integer_in<int>(given.at("axis")),
                integers_in<int64_t>(given.at("segments"))};
  }
  return all;
}

ScriptRank::ScriptRank(Layout layout, const Json& reference_weights) : layout_(std::move(layout)) {
  if (layout_.ranks() == 1 || !reference_weights.is_object()) return;
  for (const auto& [name, digest] : reference_weights.items()) lacking_.insert(module_holding(name));
}

bool ScriptRank::take_digests(const Json& message) {
  const Json& kind = message.at("kind");
  if (kind == "inputs") inputs_ = message.at("digests");
  if (kind != "weights") return kind == "inputs";
  weights_.update(message.at("digests"));
  for (const auto& [name, digest] : message.at("digests").items()) lacking_.erase(module_holding(name));
  incomplete_.clear();
  std::string all;
  for (std::string module : lacking_) {
    all += module + "\n";
    while (incomplete_.insert(module).second) module = module_holding(module);
  }
  stage_ = static_cast<int>(std::hash<std::string>()(all) >> 33U);
  return true;
}

TapPiece ScriptRank::piece_of(const Json& message, Array values) const {
  TapPiece piece{message.at("name").get<std::string>(),
                 {0, 1},
                 {.spreads = spreads_from(message.at("spreads"), layout_)},
                 std::move(values)};
  std::string module(module_of(piece.name));
  // "output:Decoder" is the result of "Decoder".
  if (is_output(piece.name)) module.erase(0, kOutput.size() + 1);
  if (incomplete_.contains(module)) piece.placement.stage = stage_;
  return piece;
}

std::string describe_other_start(const RunNotes& reference, const std::vector<Json>& weights,
                                 const std::vector<Json>& inputs, const std::optional<Divergence>& first) {
  const DigestDifferences in_weights = compare_digests(reference.weights, weights);
  std::string text = describe(in_weights, first ? std::optional(first->tap) : std::nullopt);
  if (!first) return text;
  DigestDifferences in_inputs = compare_digests(reference.script.value().inputs, inputs);
  // Another rank may rightly start with another call, such as that of another prompt.
  std::erase_if(in_inputs.differing,
                [](const DigestDifference& each) { return std::ranges::count(each.ranks, 0) == 0; });
  const std::string of_inputs = describe(in_inputs, std::nullopt, "first call's input");
  text += (text.empty() || of_inputs.empty() ? "" : "; ") + of_inputs;
  // Norms and biases often start as constants.
  if (!of_inputs.empty() || (!text.empty() && 3 * std::ssize(in_weights.differing) > in_weights.compared))
    text += ", so the script probably isn't seeded, or not in the same way on every rank";
  return text;
}

DType dtype_of_taps(const Json& counts) {
  DType most = DType::float32;
  int64_t largest = 0;
  for (const auto& [name, count] : counts.items()) {
    const std::optional<DType> dtype = parse_dtype(name);
    if (!dtype || std::pair(is_half(*dtype), count.get<int64_t>()) < std::pair(is_half(most), largest))
      continue;
    most = *dtype;
    largest = count.get<int64_t>();
  }
  return most;
}

}  // namespace lockstep
