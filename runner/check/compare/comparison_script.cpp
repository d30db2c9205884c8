// The part of Comparison that concerns a script or a recording. Its outputs are aligned like any other tap,
// so it needs other rules to make sure that a wrong result cannot pass.

#include <fmt/format.h>

#include <ranges>

#include "compare/comparison.h"

namespace lockstep {

bool Comparison::is_own_tap(const std::string& tap) const {
  const std::optional<ScriptNotes>& script = reference_.notes().script;
  return script && is_forward(tap) && script->own_taps.contains(std::string(module_of(tap)));
}

void Comparison::finish_script(const ScriptNotes& own) {
  std::ranges::copy(own.compiled, std::back_inserter(options_.compiled));
  const auto shapes_of = [](const Json& digests) {
    std::multiset<Shape> shapes;
    for (const Json& digest : digests) shapes.insert(digest.at("shape").get<Shape>());
    return shapes;
  };
  // A script that pads its inputs may cut the padding from the output itself.
  if (shapes_of(own.inputs) != shapes_of(reference_.notes().script.value().inputs)) return;
  for (const std::string& tap : long_outputs_)
    fail(tap, 0, "it has more rows than the reference's, although the model's inputs have the same shapes");
}

// No later tap would show what was wrong with an output.
void Comparison::fail_misplaced_outputs() {
  for (auto& [key, row] : rows_) {
    if (row.state != TapState::pass || !is_output(row.tap)) continue;
    const Traits& traits = traits_.at(key);
    if (traits.doubt == Doubt::moved || suspects_.contains(key)) {
      fail(row.tap, row.sample, row.note.empty() ? "its rows are right, but not in their places" : row.note);
      suspects_.erase(key);
    } else if (traits.is_partial_sum && traits.is_inferred && row.figures.elements > 1) {
      fail(row.tap, row.sample, "it agrees only when summed over the ranks; `placements` can allow that");
    }
  }
}

// In half precision, a residual connection can hide even a grossly wrong tap from all later ones. So their
// agreement excuses a script's tap only if a float32 twin can confirm that. A wrong term of a sum still shows
// in the module that has the sum.
bool Comparison::may_excuse(const Key& key) {
  if (!reference_.notes().script || traits_.at(key).is_partial_sum) return true;
  excused_.insert(key.first);
  return !is_coarse() || (options_.check.float32_twin && is_half(options_.dtype));
}

// A layout that reorders rows keeps them so for many taps, and a wrong exchange only until the next residual.
void Comparison::fail_short_moves() {
  const auto forward_taps = std::ranges::count_if(order_, is_forward);
  const auto moved = std::ranges::count_if(traits_, [&](const auto& entry) {
    return entry.second.doubt == Doubt::moved && is_forward(order_[entry.first.first]);
  });
  if (2 * moved > forward_taps) return;
  std::erase_if(suspects_, [&](const auto& entry) {
    const TapRow& row = rows_.at(entry.first);
    if (row.state != TapState::pass || traits_.at(entry.first).doubt != Doubt::moved ||
        may_excuse(entry.first))
      return false;
    fail(row.tap, row.sample, row.note + ", which later taps might not show in half precision");
    return true;
  });
}

std::string Comparison::why_script_is_untested() const {
  bool has_output = false;
  const TapRow* last = nullptr;
  for (const auto& [key, row] : rows_) {
    if (!is_forward(row.tap) || row.state == TapState::ignored) continue;
    if (is_result(row.tap) && row.state != TapState::pass && row.state != TapState::diverged)
      return fmt::format(
          "'{}' was not compared: it is {} ({}){}", row.tap, name_of(row.state), row.note,
          options_.budget
              ? "; if the patch skips calls, set 'steps', and pass the loop's result to lockstep.tap()"
              : "");
    has_output |= is_output(row.tap);
    if (row.reference_shape) last = &row;
  }
  if (has_output) return why_output_is_untested();
  // The script may call only the parts of its model, or get only a loss from it.
  if (last == nullptr) return "no tap is left to compare";
  if (last->state == TapState::pass) return "";
  return fmt::format("there is no output to compare, and the last tap, '{}', is {}", last->tap,
                     name_of(last->state));
}

}  // namespace lockstep
