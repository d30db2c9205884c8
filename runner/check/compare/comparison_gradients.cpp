// The part of Comparison that concerns gradients. Those of parameters and inputs decide the verdict, as
// updates do. Those of modules only locate a divergence, since their layout and scale are both guessed.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "compare/comparison.h"
#include "compare/median.h"

namespace lockstep {

bool Comparison::decides(const Key& key) const {
  const auto traits = traits_.find(key);
  return !is_forward(order_[key.first]) && traits != traits_.end() && traits->second.doubt == Doubt::none;
}

std::vector<Array> Comparison::noisy_copies(const TapPiece& tap) const {
  std::vector<Array> copies;
  for (StoredTaps* run : {oracle_, jitter_}) {
    const std::optional<Array> values = run == nullptr ? std::nullopt : run->tap(tap.samples.begin, tap.name);
    if (values && values->shape() == tap.values.shape()) copies.push_back(*values);
  }
  return copies;
}

// A parameter's gradient is a sum over all positions of a batch. One kernel adds them in pairs, with hardly
// any error, and another one by one. Returns the relative error of the latter, or 0 for any other tap.
double Comparison::noise_of_sum(const std::string& tap, const Shape& shape) const {
  constexpr double kMostNoise = 1e-4;
  if (is_forward(tap)) return 0;
  const std::string name = in_phase(Phase::forward, tap);
  if (!reference_.notes().backward.trained.contains(name)) return 0;
  // Without a tap of its own module, the largest result of any stands in for it.
  const auto module = places_.find(name.substr(0, name.rfind('.')));
  const bool is_tapped = module != places_.end();
  int64_t elements = 0;
  for (auto row = rows_.lower_bound({is_tapped ? module->second : 0, 0});
       row != rows_.end() && (is_tapped ? row->first.first == module->second : is_forward(row->second.tap));
       ++row)
    elements = std::max(elements, element_count(row->second.reference_shape.value_or(Shape())));
  const int64_t terms = options_.samples * elements / std::max<int64_t>(shape.empty() ? 1 : shape.front(), 1);
  return std::min(kMostNoise, epsilon_of(DType::float32) * std::sqrt(static_cast<double>(terms)) / 2);
}

// Two kinds of gradient say too little about their own noise. One whose true value is zero, such as a key
// bias's, is all rounding. One of a few numbers is a long sum that may be small, or exact, by chance. Their
// terms are about as large and as noisy as the gradients around them. Returns nothing for any other tap.
std::optional<double> Comparison::ratio_to_neighbours(const std::string& tap, int64_t sample,
                                                      const Figures& figures,
                                                      const Tolerance& tolerance) const {
  constexpr size_t kNeighbours = 8;
  constexpr int64_t kFewElements = 16;
  const bool is_noise = is_mostly_noise(figures);
  if (phase_of(tap) != Phase::gradient || tolerance.rule != Rule::calibrated || figures.new_not_finite > 0 ||
      !places_.contains(tap) || (!is_noise && figures.elements > kFewElements))
    return std::nullopt;
  const size_t own = places_.at(tap);
  double size = figures.reference.mean_abs;
  std::vector<double> errors;
  for (size_t place = own - std::min(own, kNeighbours); place < std::min(order_.size(), own + kNeighbours);
       ++place) {
    if (phase_of(order_[place]) != Phase::gradient) continue;
    if (const std::optional<Array> values = reference_.tap(sample, order_[place]))
      size = std::fmax(size, summarise(*values).mean_abs);
    const auto row = rows_.find({place, sample});
    if (row != rows_.end() && row->second.state == TapState::pass &&
        row->second.figures.relative_error < tolerance.inconclusive_above * tolerance.coarsening)
      errors.push_back(row->second.figures.relative_error);
  }
  // The more numbers there are, the less they can all be small by chance.
  constexpr double kOdds = 1e4;
  if (!is_noise)
    size = std::min(size,
                    figures.reference.mean_abs * std::pow(kOdds, 1 / static_cast<double>(figures.elements)));
  const double noise = size * std::max(tolerance.epsilon, errors.empty() ? 0 : median_of(errors));
  const double largest = std::max(-figures.reference.min, figures.reference.max);
  // A large gradient that is mostly noise stays inconclusive.
  if (!(noise > 0) || (is_noise && largest > tolerance.limit(figures.elements) * noise)) return std::nullopt;
  return figures.max_difference / noise;
}

// The modules' gradients that differ count from the place on after which most of them differ, up to the first
// deciding one that does. The others are taken for a layout that was not understood.
void Comparison::resolve_gradients() {
  const auto first = std::ranges::find_if(diverged_, [&](const auto& entry) { return decides(entry.first); });
  size_t start = first == diverged_.end() ? order_.size() : first->first.first;
  const bool looks_back = first != diverged_.end() && phase_of(order_[start]) == Phase::gradient &&
                          !traits_.at(first->first).is_own_fault;
  const Range samples{0, options_.samples};
  int64_t balance = 0;
  int64_t best = 0;
  for (size_t end = start; looks_back && end > 0 && !is_forward(order_[end - 1]); --end) {
    const size_t place = end - 1;
    const auto row = rows_.lower_bound({place, 0});
    if (has_diverged(order_[place], samples)) {
      ++balance;
    } else if (row != rows_.end() && row->first.first == place && row->second.state == TapState::pass) {
      --balance;
    }
    if (balance > best) std::tie(best, start) = std::pair(balance, place);
  }
  const bool has_wrong_gradient =
      first != diverged_.end() && phase_of(order_[first->first.first]) == Phase::gradient;
  std::erase_if(diverged_, [&](const auto& entry) {
    TapRow& row = rows_.at(entry.first);
    if (is_forward(row.tap) || decides(entry.first) || (has_wrong_gradient && entry.first.first >= start))
      return false;
    row.state = TapState::unaligned;
    row.note = "it differs under the inferred placement, but most gradients after it agree";
    return true;
  });
}

std::string Comparison::context_of_gradient(const Key& first) const {
  std::string text;
  if (!decides(first)) {
    const auto next =
        std::ranges::find_if(diverged_, [&](const auto& entry) { return decides(entry.first); });
    const TapRow& row = rows_.at(next->first);
    text = fmt::format("; then {} differs: {}", row.tap, row.note);
  }
  const bool has_gradients = std::ranges::any_of(rows_, [&](const auto& entry) {
    return phase_of(entry.second.tap) == Phase::gradient && decides(entry.first) &&
           entry.second.state == TapState::pass;
  });
  const bool is_update = phase_of(order_[first.first]) == Phase::update;
  return text +
         (is_update && has_gradients ? "; the forward and the gradients agreed" : "; the forward agreed");
}

std::string Comparison::why_gradients_are_untested() const {
  if (std::ranges::all_of(reference_.order(), is_forward)) return "";
  int64_t all = 0;
  int64_t compared = 0;
  for (const auto& [key, row] : rows_) {
    if (!decides(key) || row.state == TapState::ignored) continue;
    if (row.state == TapState::unaligned)
      return fmt::format("'{}' was not compared: {}; check.ignore can leave it out", row.tap, row.note);
    ++all;
    compared += row.state == TapState::inconclusive ? 0 : 1;
  }
  if (all == 0) return "check.ignore leaves no gradient of a parameter or input to compare";
  if (compared > 0 && static_cast<double>(compared) >= options_.check.min_compared * static_cast<double>(all))
    return "";
  return fmt::format(
      "only {} of {} gradients and updates were compared, as the rest are too noisy; if the case uses "
      "autocast, name an autocast patch as reference.patch",
      compared, all);
}

}  // namespace lockstep
