#include "plan/check_blueprint.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "cases/limits.h"
#include "core/format.h"
#include "core/glob.h"
#include "core/suggestions.h"
#include "inputs/weight_prefix.h"

namespace lockstep {

void check_heads(const Located<Layout>& located, int64_t heads) {
  const Layout& layout = located.value;
  const int64_t groups = int64_t{layout.degree("tp")} * layout.degree("ulysses");
  if (heads % groups == 0) return;
  std::string degrees = fmt::format("tp {} times ulysses {} is {}, which", layout.degree("tp"),
                                    layout.degree("ulysses"), groups);
  if (layout.degree("ulysses") == 1) degrees = fmt::format("tp {}", layout.degree("tp"));
  if (layout.degree("tp") == 1) degrees = fmt::format("ulysses {}", layout.degree("ulysses"));
  throw InputError(located.where, fmt::format("{} does not divide the model's {}", degrees,
                                              counted(heads, "attention head")));
}

void check_weights(const Checkpoint& whole, const Blueprint& blueprint, const Renames& rename,
                   const Location& where) {
  std::vector<std::string> missing;
  std::vector<std::string> extra;
  std::vector<std::string> wrong_shape;
  std::vector<std::string> not_floating;
  std::set<std::string> known;
  for (const auto& entry : blueprint.weights) known.insert(renamed(rename, entry.first));
  const Checkpoint checkpoint = select_weights(whole, known);
  for (const auto& [own_name, weight] : blueprint.weights) {
    const std::string name = renamed(rename, own_name);
    const auto found = checkpoint.tensors.find(name);
    if (found == checkpoint.tensors.end()) {
      missing.push_back(name);
    } else if (const StoredTensor& stored = found->second; stored.shape() != weight.shape) {
      wrong_shape.push_back(
          fmt::format("{} is {} instead of {}", name, to_string(stored.shape()), to_string(weight.shape)));
    } else if (!is_floating(stored.dtype())) {
      not_floating.push_back(fmt::format("{} is {}", name, name_of(stored.dtype())));
    }
  }
  for (const auto& entry : checkpoint.tensors) {
    if (!known.contains(entry.first)) extra.push_back(entry.first);
  }

  std::vector<std::string> problems;
  const auto list = [&](const std::vector<std::string>& weights, std::string_view problem) {
    if (weights.empty()) return;
    problems.push_back(
        fmt::format("{} {} ({})", counted(std::ssize(weights), "weight"), problem, first_few(weights)));
  };
  list(missing, "missing");
  list(extra, "that the model does not have");
  list(wrong_shape, "of the wrong shape");
  list(not_floating, "not floating");
  if (problems.empty()) return;
  throw InputError(where, fmt::format("the checkpoint {} does not fit the model: {}", checkpoint.label(),
                                      fmt::join(problems, "; ")));
}

void check_dense(const Located<std::string>& glob, const std::vector<Blueprint>& blueprints) {
  std::set<std::string> split;
  bool matches_unsplit = false;
  for (const Blueprint& blueprint : blueprints) {
    for (const auto& [path, linear] : blueprint.linears) {
      const bool matches = glob_matches(glob.value, path);
      if (matches && linear.split != Split::none) return;
      matches_unsplit = matches_unsplit || matches;
      if (linear.split != Split::none) split.insert(path);
    }
  }
  if (matches_unsplit) {
    throw InputError(glob.where,
                     fmt::format("'{}' matches only linears that `tp` leaves whole, so `dense` would "
                                 "change nothing",
                                 glob.value));
  }
  throw InputError(glob.where,
                   fmt::format("'{}' matches no linear of the model{}", glob.value,
                               short_suggestion(glob.value, {split.begin(), split.end()}, "`tp` splits")));
}

void check_weight_sizes(const Blueprint& blueprint, const Location& where) {
  for (const auto& [name, weight] : blueprint.weights) {
    auto bytes = static_cast<double>(size_of(DType::float32));
    for (const int64_t extent : weight.shape) bytes *= static_cast<double>(extent);
    if (bytes <= static_cast<double>(limits::kTensorBytes)) continue;
    throw InputError(
        where, fmt::format("with this config the weight {} takes {:.4g} GiB, over the limit of {} GiB", name,
                           bytes / 0x1p30, limits::kTensorBytes >> 30));
  }
}

}  // namespace lockstep
