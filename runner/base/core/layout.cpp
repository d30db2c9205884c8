#include "core/layout.h"

#include <algorithm>
#include <utility>

namespace lockstep {

std::vector<NamedAxis> Layout::axes() const {
  std::vector<NamedAxis> all;
  all.reserve(kLayoutAxes.size() + other_axes.size());
  for (const LayoutAxis& axis : kLayoutAxes) all.push_back({std::string(axis.name), this->*axis.degree});
  // dp and fsdp stay outermost, so that the ranks of one forward are consecutive.
  all.insert(all.begin() + 1, other_axes.begin(), other_axes.end());
  return all;
}

bool Layout::operator==(const Layout& other) const {
  return axes() == other.axes() && tp_sequence == other.tp_sequence && options == other.options;
}

int Layout::degree(std::string_view axis) const {
  const std::vector<NamedAxis> all = axes();
  const auto found = std::ranges::find(all, axis, &NamedAxis::name);
  return found == all.end() ? 1 : found->degree;
}

void Layout::set_degree(std::string_view axis, int degree) {
  if (const auto* field = std::ranges::find(kLayoutAxes, axis, &LayoutAxis::name);
      field != kLayoutAxes.end()) {
    this->*field->degree = degree;
    return;
  }
  std::erase_if(other_axes, [&](const NamedAxis& other) { return other.name == axis; });
  if (degree > 1) other_axes.push_back({std::string(axis), degree});
  std::ranges::sort(other_axes, {},
                    [](const NamedAxis& each) { return std::pair(!splits_batch(each.name), each.name); });
}

int Layout::stride(std::string_view axis) const {
  int inner = ranks();
  for (const auto& [name, degree] : axes()) {
    inner /= degree;
    if (name == axis) break;
  }
  return inner;
}

int Layout::ranks() const {
  int count = dp * token_shards() * tp;
  for (const NamedAxis& axis : other_axes) count *= axis.degree;
  return count;
}

}  // namespace lockstep
