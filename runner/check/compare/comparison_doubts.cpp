// The part of Comparison that decides, from the later taps, about those whose layout leaves a Doubt.

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "cases/tap_name.h"
#include "compare/comparison.h"
#include "compare/ties.h"
#include "core/suggestions.h"

namespace lockstep {
namespace {

// A wrong guess of a layout gives at least this relative error.
constexpr double kGrossError = 0.1;

// Integers, constants and a half-precision loss may agree even after a fault.
bool would_show_a_fault(const TapRow& row, DType tap, DType combination) {
  const Summary& values = row.figures.reference;
  if (are_labels(tap, values)) return false;
  return row.figures.elements == 1 ? !is_half(combination) && values.max != 0 : values.min < values.max;
}

// "blocks.0" and then "blocks" for "blocks.0.attn".
std::vector<std::string_view> enclosing_modules(std::string_view tap) {
  std::vector<std::string_view> modules;
  for (std::string_view path = module_of(tap); path.find('.') != std::string_view::npos;)
    modules.push_back(path = path.substr(0, path.rfind('.')));
  return modules;
}

// What the taps of one sample show, from some place in the order to the end.
class LaterTaps {
 public:
  explicit LaterTaps(size_t tap_count) : tap_count_(tap_count) {}

  void add(const TapRow& row, bool agrees_in_place, bool shows_faults) {
    const int call = TapKey::parse(row.tap).call;
    auto& [latest_call, agrees] = modules_[module_of(row.tap)];
    agrees = (latest_call != call || agrees) && agrees_in_place;
    latest_call = call;
    if (row.state != TapState::pass) return;
    one_agrees_ |= shows_faults;
    agreeing_count_ += agrees_in_place ? 1 : 0;
    agreed_in_earlier_block_ |= divergence_ != nullptr && is_same_in_other_block(row.tap, divergence_->tap);
  }
  void add_divergence(const TapRow& row) {
    divergence_ = &row;
    agreeing_count_ = 0;
    agreed_in_earlier_block_ = false;
  }

  bool one_agrees() const { return one_agrees_; }
  // The next tap that diverges, or null.
  const TapRow* divergence() const { return divergence_; }

  bool enclosing_module_agrees(const TapRow& row) const {
    for (const std::string_view module : enclosing_modules(row.tap)) {
      if (const auto found = modules_.find(module); found != modules_.end()) return found->second.second;
    }
    return false;
  }
  // True if a gross error in `row` would have shown before the next divergence.
  bool rule_out(const TapRow& row) const {
    return agreed_in_earlier_block_ || 2 * agreeing_count_ > tap_count_ + 2 || enclosing_module_agrees(row);
  }

 private:
  size_t tap_count_;
  // How many agree between this place and the next divergence.
  size_t agreeing_count_ = 0;
  bool one_agrees_ = false;
  const TapRow* divergence_ = nullptr;
  // True if the module of the next divergence has agreed in an earlier block, after this place.
  bool agreed_in_earlier_block_ = false;
  // By module: its next call, and whether all taps of that call agree in place.
  std::map<std::string_view, std::pair<int, bool>> modules_;
};

// False for an error that is too small to come from a misplaced row.
bool may_be_from_other_rows(const Figures& figures) {
  return figures.new_not_finite > 0 || !(figures.max_difference < 0.02 * figures.reference.mean_abs);
}

// This and the next take the rows before a divergence, the latest first, and return a part of its reason.
std::string unaligned_gap(const std::vector<const TapRow*>& earlier) {
  const auto agreeing = std::ranges::find(earlier, TapState::pass, &TapRow::state);
  std::vector<std::string> unaligned;
  for (const TapRow* row : std::ranges::subrange(earlier.begin(), agreeing)) {
    if (row->state == TapState::unaligned) unaligned.insert(unaligned.begin(), row->tap);
  }
  if (unaligned.empty()) return "";
  return fmt::format("; the fault lies between {} and this tap, as {} could not be aligned",
                     agreeing == earlier.end() ? "the inputs" : (*agreeing)->tap, first_few(unaligned));
}

// Leaves out those inside a module that has since agreed, or was skipped too.
std::string skipped_calls(const std::vector<const TapRow*>& earlier) {
  std::vector<std::string> skipped;
  std::set<std::string_view> seen;
  const auto is_seen = [&](std::string_view module) { return seen.contains(module); };
  for (const TapRow* row : earlier) {
    if (row->state != TapState::missing && row->state != TapState::pass) continue;
    const TapKey key = TapKey::parse(row->tap);
    if (row->state == TapState::missing && !is_seen(key.module) &&
        std::ranges::none_of(enclosing_modules(row->tap), is_seen))
      skipped.insert(skipped.begin(), TapKey{key.module, key.call}.name());
    seen.insert(module_of(row->tap));
  }
  return skipped.empty() ? "" : "; before it, only the reference ran " + first_few(skipped);
}

}  // namespace

std::set<std::string_view> Comparison::modules_called_differently() const {
  std::set<std::string_view> modules;
  for (const auto& [key, row] : rows_) {
    // Some probes are taken in the reference alone.
    if (options_.calls_may_differ && !options_.matches_calls && row.state == TapState::missing &&
        !is_output(row.tap) && !is_probe(row.tap))
      modules.insert(module_of(order_[key.first]));
  }
  return modules;
}

// True if a mismatch in this row counts whatever follows. An output of a script may be followed by anything,
// and a step's input that is slightly off may have been replaced.
bool Comparison::is_certain(const Key& key) const {
  const TapRow& row = rows_.at(key);
  return traits_.at(key).doubt == Doubt::none || (reference_.notes().script && is_output(row.tap)) ||
         (steps_.is_input(row.tap) && row.figures.relative_error < kMaxReplacedError);
}

void Comparison::resolve_doubts() {
  const std::set<std::string_view> called_differently = modules_called_differently();
  const bool has_labels = std::ranges::any_of(traits_, [&](const auto& entry) {
    const TapRow& row = rows_.at(entry.first);
    return is_output(row.tap) && are_labels(entry.second.dtype, row.figures.reference);
  });
  bool one_diverges = false;
  std::map<int64_t, LaterTaps> by_sample;
  std::map<Key, const TapRow*> causes;
  const size_t forward_taps = std::ranges::count_if(order_, is_forward);
  for (auto& [key, row] : std::views::reverse(rows_)) {
    if (!is_forward(row.tap)) continue;
    LaterTaps& later = by_sample.try_emplace(row.sample, forward_taps).first->second;
    if (suspects_.contains(key) && later.divergence() != nullptr && !later.rule_out(row))
      causes[key] = later.divergence();
    if (row.state != TapState::diverged && row.state != TapState::pass) continue;
    const Traits& traits = traits_.at(key);
    const bool is_other_call = called_differently.contains(module_of(row.tap));
    const bool passes = row.state == TapState::pass;
    // A value of the whole batch is not mapped.
    later.add(row, passes && traits.doubt != Doubt::moved && traits.doubt != Doubt::incomplete,
              !is_other_call && traits.is_mapped && would_show_a_fault(row, traits.dtype, options_.dtype));
    if (passes) continue;

    one_diverges |= is_certain(key) && !is_other_call;
    // A tap may feed nothing but the labels, and then later taps say nothing about it.
    const bool is_harmless = later.one_agrees() && (!has_labels || later.enclosing_module_agrees(row));
    const bool is_ruled_out =
        !is_certain(key) && row.figures.relative_error > kGrossError && later.rule_out(row);
    if (!(one_diverges ? is_other_call || is_ruled_out : is_harmless) || !may_excuse(key)) {
      later.add_divergence(row);
      continue;
    }
    row.state = TapState::unaligned;
    row.note = is_other_call ? "it differs, but the two sides do not call this module alike"
                             : "it differs under the inferred placement, but the taps after it agree";
    diverged_.erase(key);
  }
  fail_suspects(causes);
}

// `causes` has the suspects that a later divergence may come from, with that divergence.
void Comparison::fail_suspects(const std::map<Key, const TapRow*>& causes) {
  std::set<std::string> harmless;
  for (auto& [key, ranks] : suspects_) {
    TapRow& row = rows_.at(key);
    const auto cause = causes.find(key);
    // A module that did the same in an earlier block, to no effect, does so by design.
    const bool is_by_design = std::ranges::any_of(
        harmless, [&](const std::string& tap) { return is_same_in_other_block(tap, row.tap); });
    if (cause == causes.end() || is_by_design || !may_be_from_other_rows(cause->second->figures)) {
      if (!is_by_design) harmless.insert(row.tap);
      if (row.state == TapState::pass) row.note.clear();
      continue;
    }
    if (traits_.try_emplace(key, Traits{.doubt = Doubt::incomplete}).second)
      row.note = "it lacks this sample";
    row.state = TapState::diverged;
    row.note += fmt::format(", and then {} differs", cause->second->tap);
    row.figures.relative_error = row.figures.noise_ratio = kNoFigure;
    diverged_.emplace(key, std::move(ranks));
  }
}

// A gross error that the next tap does not show may only be a wrong guess of the layout.
std::string Comparison::doubt_after(const Key& first) const {
  // The tap after a step's input need not depend on it.
  if (traits_.at(first).doubt == Doubt::none || steps_.is_input(order_[first.first]) ||
      !(rows_.at(first).figures.relative_error > kGrossError))
    return "";
  const TapRow* last_agreeing = nullptr;
  for (size_t place = first.first + 1; place < order_.size(); ++place) {
    const auto entry = rows_.find({place, first.second});
    if (entry == rows_.end()) continue;
    if (entry->second.state == TapState::pass) last_agreeing = &entry->second;
    if (entry->second.state != TapState::diverged) continue;
    if (last_agreeing == nullptr) break;
    return fmt::format("; if its inferred layout is wrong, the fault lies between {} and {}",
                       last_agreeing->tap, order_[place]);
  }
  return "";
}

// Says what the taps before the first divergence leave open about its cause, or returns "".
std::string Comparison::doubts_before(const Key& first) const {
  std::string text;
  // A sum that was never reduced is a valid placement, and so is a wrong copy that is taken for filler.
  const auto before = first.first == 0 ? traits_.end() : traits_.find({first.first - 1, first.second});
  if (before != traits_.end() && (before->second.is_partial_sum || before->second.has_filler)) {
    text = fmt::format(", just after {}, which {}", order_[before->first.first],
                       before->second.is_partial_sum ? "agrees only when summed over the ranks"
                                                     : "has rows that match none of the reference's");
  }
  if (!options_.calls_may_differ) return text;
  std::vector<const TapRow*> earlier;
  for (size_t place = first.first; place-- > 0;) {
    const auto entry = rows_.find({place, first.second});
    if (entry != rows_.end() && !is_probe(entry->second.tap) && !is_output(entry->second.tap))
      earlier.push_back(&entry->second);
  }
  return text + unaligned_gap(earlier) + skipped_calls(earlier);
}

}  // namespace lockstep
