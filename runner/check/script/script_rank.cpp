#include "script/script_rank.h"

#include <algorithm>
#include <ranges>

#include "cases/tap_name.h"
#include "compare/weight_digests.h"
#include "script/spreads.h"

namespace lockstep {
namespace {

// Other inputs would show before the first block, in the model's first call.
bool may_read_inputs(const std::string& tap) {
  const TapKey key = TapKey::parse(tap);
  const std::string path = "." + key.module + ".";
  const bool is_in_list = without_digits(path).find("..") != std::string::npos;
  return key.phase == Phase::forward && key.call == 1 && (!is_in_list || path.ends_with(".0."));
}

}  // namespace

ScriptRank::ScriptRank(Layout layout, const RunNotes& reference)
    : layout_(std::move(layout)), reference_(reference) {
  if (layout_.ranks() == 1 || !reference.weights.is_object()) return;
  for (const auto& [name, digest] : reference.weights.items()) lacking_.insert(parent_module(name));
}

std::optional<std::string> ScriptRank::output_for(const std::string& tap) const {
  if (!reference_.script || reference_.script->results.empty() || !is_forward(tap)) return std::nullopt;
  TapKey key = TapKey::parse(tap);
  const auto found = reference_.script->results.find(key.module);
  if (found == reference_.script->results.end()) return std::nullopt;
  key.module = found->second;
  return key.name();
}

void ScriptRank::find_renumbered(const Json& digests) {
  if (lacking_.empty()) return;
  // The names of each weight in all layers, and their names by value.
  std::map<std::string, std::multimap<std::string, std::string>> theirs;
  for (const auto& [name, digest] : reference_.weights.items())
    theirs[without_digits(name)].emplace(digest.dump(), name);
  std::map<std::string, size_t> counts;
  for (const auto& [name, digest] : digests.items()) ++counts[without_digits(name)];
  for (const auto& [name, digest] : digests.items()) {
    const auto& layers = theirs[without_digits(name)];
    // A rank that has every layer, but in other places, has loaded them wrongly.
    if (counts[without_digits(name)] >= layers.size() || layers.count(digest.dump()) != 1) continue;
    const std::string& other = layers.find(digest.dump())->second;
    const auto backwards = std::views::reverse(name);
    const size_t shared =
        std::ranges::mismatch(backwards, std::views::reverse(other)).in1 - backwards.begin();
    const size_t dot = name.find('.', name.size() - shared);
    if (name != other && dot != std::string::npos)
      renumbered_.emplace(name.substr(0, dot), other.substr(0, other.size() - (name.size() - dot)));
  }
}

std::string ScriptRank::name_of(const std::string& own) const {
  if (renumbered_.empty()) return own;
  TapKey key = TapKey::parse(own);
  for (std::string module = key.module; !module.empty(); module = parent_module(module)) {
    if (!renumbered_.contains(module)) continue;
    key.module.replace(0, module.size(), renumbered_.at(module));
    break;
  }
  return key.name();
}

bool ScriptRank::take_digests(const Json& message) {
  const Json& kind = message.at("kind");
  if (kind == "inputs") inputs_ = message.at("digests");
  if (kind != "weights") return kind == "inputs";
  const Json& digests = message.at("digests");
  find_renumbered(digests);
  for (const auto& [own, digest] : digests.items()) {
    const std::string name = name_of(own);
    weights_[name] = digest;
    lacking_.erase(parent_module(name));
  }
  incomplete_.clear();
  std::string all;
  for (std::string module : lacking_) {
    all += module + "\n";
    while (incomplete_.insert(module).second) module = parent_module(module);
  }
  stage_ = static_cast<int>(std::hash<std::string>()(all) >> 33U);
  return true;
}

TapPiece ScriptRank::piece_of(const Json& message, Array values) const {
  TapPiece piece{name_of(message.at("name").get<std::string>()),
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
  const std::string of_inputs =
      may_read_inputs(first->tap) ? describe(in_inputs, std::nullopt, "first call's input") : "";
  text += (text.empty() || of_inputs.empty() ? "" : "; ") + of_inputs;
  // Norms and biases often start as constants.
  if (!text.empty() && 3 * std::ssize(in_weights.differing) > in_weights.compared)
    return text + ", so the script probably isn't seeded, or not in the same way on every rank";
  return of_inputs.empty() ? text : text + ", so the script prepares its inputs otherwise, or isn't seeded";
}

DType dtype_of_taps(const Json& counts) {
  const auto count = [&](DType dtype) { return counts.value(std::string(name_of(dtype)), int64_t{0}); };
  const DType half = count(DType::float16) > count(DType::bfloat16) ? DType::float16 : DType::bfloat16;
  const DType full = count(DType::float64) > count(DType::float32) ? DType::float64 : DType::float32;
  return 2 * count(half) > count(full) ? half : full;
}

}  // namespace lockstep
