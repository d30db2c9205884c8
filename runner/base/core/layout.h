#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"

namespace lockstep {

struct NamedAxis {
  std::string name;
  int degree = 1;

  bool operator==(const NamedAxis&) const = default;
};

// How a combination is spread over ranks: a list of named axes.
//
// The five axes that the built-in layers implement are also fields, for those layers to read. All other code
// goes through axes(), degree() and set_degree(), and so works for an axis of any name.
struct Layout {
  int dp = 1;
  int ring = 1;
  int ulysses = 1;
  int sp = 1;
  int tp = 1;
  bool tp_sequence = false;
  // For a Python model's adapter; null when there are none.
  Json options;
  // Axes of other names, each with a degree above 1, in the order of axes(). set_degree() changes them.
  std::vector<NamedAxis> other_axes;
  // True for a script that has `dp` or `fsdp`. It shares out its own data, so those are axes like any other.
  bool is_one_forward = false;

  // Outermost first: dp, fsdp, any other axes by name, ring, ulysses, sp and tp. Neighbouring ranks differ in
  // the last. The built-in five are listed even where their degree is 1.
  std::vector<NamedAxis> axes() const;
  // 1 for an axis that the layout lacks.
  int degree(std::string_view axis) const;
  void set_degree(std::string_view axis, int degree);
  // The distance between two ranks that are neighbours along `axis`.
  int stride(std::string_view axis) const;
  int index_along(std::string_view axis, int rank) const { return rank / stride(axis) % degree(axis); }

  int ranks() const;
  // How many forwards run at once, each on its own part of the batch.
  int batch_shards() const { return is_one_forward ? 1 : dp * degree("fsdp"); }
  int ranks_per_forward() const { return ranks() / batch_shards(); }
  // Into how many parts ring, ulysses and sp together cut a sample's tokens.
  int token_shards() const { return ring * ulysses * sp; }

  // `is_one_forward` does not count: it follows from the case, and selectors and files do not have it.
  bool operator==(const Layout& other) const;
};

// True of the axes whose ranks run different samples. Ranks along any other axis share one forward.
inline bool splits_batch(std::string_view axis) { return axis == "dp" || axis == "fsdp"; }

struct LayoutAxis {
  std::string_view name;
  int Layout::* degree;
};

// The axes that are fields of Layout, outermost first.
inline constexpr std::array<LayoutAxis, 5> kLayoutAxes{{{"dp", &Layout::dp},
                                                        {"ring", &Layout::ring},
                                                        {"ulysses", &Layout::ulysses},
                                                        {"sp", &Layout::sp},
                                                        {"tp", &Layout::tp}}};

}  // namespace lockstep
