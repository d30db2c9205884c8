#include "compare/weight_digests.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "cases/tap_name.h"
#include "core/dtype.h"
#include "core/format.h"
#include "core/suggestions.h"

namespace lockstep {
namespace {

using DifferenceKind = DigestDifference::Kind;

// What the order of the elements and zero padding do not change.
struct ValueSums {
  uint64_t nonzero = 0;
  uint64_t sum = 0;

  ValueSums operator+(ValueSums other) const { return {nonzero + other.nonzero, sum + other.sum}; }
  auto operator<=>(const ValueSums&) const = default;

  bool is_multiple_of(ValueSums whole) const {
    if (whole.nonzero == 0 || nonzero == 0) return *this == whole;
    return nonzero % whole.nonzero == 0 && sum == nonzero / whole.nonzero * whole.sum;
  }
};

struct WeightDigest {
  std::string dtype;
  Shape shape;
  ValueSums values;
  std::vector<uint64_t> moments;
  double magnitude = 0;

  static WeightDigest from_json(const Json& json) {
    WeightDigest digest{json.at("dtype").get<std::string>(),
                        json.at("shape").get<Shape>(),
                        {json.at("nonzero").get<uint64_t>(), json.at("sum").get<uint64_t>()},
                        {},
                        json.value("magnitude", 0.0)};
    for (size_t axis = 0; axis < digest.shape.size(); ++axis)
      digest.moments.push_back(json.at("moments").at(axis).get<uint64_t>());
    return digest;
  }

  bool same_as(const WeightDigest& other) const {
    return shape == other.shape && values == other.values && moments == other.moments;
  }

  // Concatenates `part` along `axis`. False if it does not fit.
  bool append(const WeightDigest& part, size_t axis) {
    if (part.dtype != dtype || part.shape.size() != shape.size() || axis >= shape.size()) return false;
    for (size_t i = 0; i < shape.size(); ++i) {
      if (i != axis && part.shape[i] != shape[i]) return false;
      moments[i] += part.moments[i];
    }
    moments[axis] += shape[axis] * part.values.sum;
    shape[axis] += part.shape[axis];
    values = values + part.values;
    magnitude += part.magnitude;
    return true;
  }
};

std::optional<WeightDigest> concatenation(const std::vector<WeightDigest>& parts, size_t axis) {
  WeightDigest whole = parts.at(0);
  for (size_t i = 1; i < parts.size(); ++i) {
    if (!whole.append(parts[i], axis)) return std::nullopt;
  }
  return whole;
}

// Ranks that have equal digests of a tensor.
struct EqualCopies {
  WeightDigest digest;
  std::vector<int> ranks;
};

// One tensor of the reference, and what the ranks hold under its name.
class HeldTensor {
 public:
  // `renumbered` has the values of the tensors that the ranks may hold under this name too.
  HeldTensor(std::string name, WeightDigest whole, const std::vector<EqualCopies>& held,
             const std::set<ValueSums>& renumbered)
      : name_(std::move(name)), whole_(std::move(whole)), held_(held), renumbered_(renumbered) {
    for (const auto& [digest, ranks] : held) {
      total_ = total_ + ValueSums{digest.values.nonzero * ranks.size(), digest.values.sum * ranks.size()};
      distinct_ = distinct_ + digest.values;
      elements_ += element_count(digest.shape) * std::ssize(ranks);
      magnitude_ += digest.magnitude * static_cast<double>(ranks.size());
      copies_ = std::gcd(copies_, std::ssize(ranks));
    }
  }

  void compare(DigestDifferences& result) const {
    if (!ranks_where([&](const EqualCopies& each) { return each.digest.dtype != whole_.dtype; }).empty())
      return;
    const bool are_whole = std::ranges::all_of(held_, [&](const EqualCopies& each) {
      return std::ranges::is_permutation(each.digest.shape, whole_.shape);
    });
    const bool can_tell = is_shared_bias() ||
                          (are_whole ? compare_replicas(result.differing) : compare_shards(result.differing));
    result.compared += can_tell ? 1 : 0;
  }

 private:
  template <typename Predicate>
  std::vector<int> ranks_where(const Predicate& is_wanted) const {
    std::vector<int> ranks;
    for (const EqualCopies& each : held_) {
      if (is_wanted(each)) ranks.insert(ranks.end(), each.ranks.begin(), each.ranks.end());
    }
    std::ranges::sort(ranks);
    return ranks;
  }

  // A bias that is added before a sum over ranks is zero on all but one of them, or divided among them.
  bool is_shared_bias() const {
    const std::optional<DType> dtype = parse_dtype(whole_.dtype);
    if (!dtype || whole_.magnitude == 0 || name_.find("bias") == std::string::npos) return false;
    const double times = magnitude_ / whole_.magnitude;
    const int64_t rounded = std::llround(times);
    return rounded > 0 && 2 * rounded * element_count(whole_.shape) <= elements_ &&
           std::abs(times - static_cast<double>(rounded)) <= times * std::max(epsilon_of(*dtype), 1e-9);
  }

  bool compare_replicas(std::vector<DigestDifference>& found) const {
    const auto has_other_values = [&](const EqualCopies& each) {
      return each.digest.values != whole_.values && !renumbered_.contains(each.digest.values);
    };
    const std::vector<int> wrong = ranks_where(has_other_values);
    const bool are_all_wrong = std::ranges::all_of(held_, has_other_values);
    // Each rank may keep the whole shape, with zeros outside its shard.
    const bool add_up = total_.is_multiple_of(whole_.values);
    if (are_all_wrong && add_up) return true;
    if (!wrong.empty()) {
      found.push_back({name_,
                       are_all_wrong && held_.size() > 1 ? DifferenceKind::replicas : DifferenceKind::values,
                       wrong, add_up});
      return true;
    }
    // A transposition only exchanges the moments.
    const std::vector<int> reordered = ranks_where([&](const EqualCopies& each) {
      return each.digest.values == whole_.values && each.digest.shape == whole_.shape &&
             !std::ranges::is_permutation(each.digest.moments, whole_.moments);
    });
    if (!reordered.empty()) found.push_back({name_, DifferenceKind::order, reordered, true});
    return true;
  }

  bool compare_shards(std::vector<DigestDifference>& found) const {
    const std::vector<int> all = ranks_where([](const EqualCopies&) { return true; });
    if (total_.is_multiple_of(whole_.values) || distinct_ == whole_.values) {
      if (are_shards_rotated()) found.push_back({name_, DifferenceKind::order, all, true});
      return true;
    }
    if (renumbered_.contains(distinct_)) return true;
    const int64_t size = element_count(whole_.shape);
    const auto count = static_cast<int64_t>(whole_.values.nonzero);
    const auto nonzero = static_cast<int64_t>(total_.nonzero);
    const bool fill_it = size > 0 && elements_ % size == 0;
    // One replica of a shard is wrong if the other shards add up without it.
    const std::vector<int> spare = ranks_where([&](const EqualCopies& each) {
      return distinct_ == whole_.values + each.digest.values && each.digest.values.nonzero > 0;
    });
    if (fill_it && !spare.empty() && renumbered_.empty()) {
      found.push_back({name_, DifferenceKind::values, spare});
      return true;
    }
    // Shards that overlap, as a fused weight's do if its key heads are replicated, need not add up.
    const bool are_disjoint =
        (fill_it && elements_ <= size * copies_) ||
        (count > 0 && nonzero > 0 && nonzero % count == 0 && nonzero <= count * copies_);
    if (!are_disjoint) return false;
    const int64_t replicas = fill_it ? elements_ / size : nonzero / count;
    const std::vector<int> repeated = ranks_where([&](const EqualCopies& each) {
      return std::ssize(each.ranks) > replicas && each.digest.values.nonzero > 0;
    });
    found.push_back(repeated.empty() ? DigestDifference{name_, DifferenceKind::values, all}
                                     : DigestDifference{name_, DifferenceKind::same_shard, repeated});
    return true;
  }

  // True if the shards are the reference's, but in reverse or starting on another rank. Other orders come
  // from a mesh of several axes, or from sharding each part of a fused weight.
  bool are_shards_rotated() const {
    std::vector<WeightDigest> shards;
    std::ranges::transform(held_, std::back_inserter(shards), &EqualCopies::digest);
    const Shape& first = shards.front().shape;
    const size_t axis = std::ranges::mismatch(first, whole_.shape).in1 - first.begin();
    const auto is_right = [&](const std::vector<WeightDigest>& order) {
      const std::optional<WeightDigest> joined = concatenation(order, axis);
      return joined && joined->same_as(whole_);
    };
    if (is_right(shards)) return false;
    if (is_right({shards.rbegin(), shards.rend()})) return true;
    for (size_t turn = 1; turn < shards.size(); ++turn) {
      std::ranges::rotate(shards, shards.begin() + 1);
      if (is_right(shards)) return true;
    }
    return false;
  }

  std::string name_;
  WeightDigest whole_;
  const std::vector<EqualCopies>& held_;
  const std::set<ValueSums>& renumbered_;
  // Over all ranks, and over one rank for each distinct digest.
  ValueSums total_;
  ValueSums distinct_;
  int64_t elements_ = 0;
  double magnitude_ = 0;
  // The number of ranks with equal digests is always a multiple of this.
  int64_t copies_ = 0;
};

// True if the tap is from within the parent of the tensor's module, or contains that module.
bool is_next_to(const std::string& name, std::string_view tap) {
  const auto parent = [](std::string_view path) { return path.substr(0, path.find_last_of('.') + 1); };
  const std::string_view owner = parent(name);
  const std::string module = fmt::format("{}.", module_of(tap));
  return is_output(tap) || name.starts_with(module) ||
         module.starts_with(parent(owner.substr(0, owner.size() - 1)));
}

std::string difference_text(const DigestDifference& difference, bool has_ranks) {
  const std::string ranks = rank_list(difference.ranks);
  const std::string where = has_ranks ? " on " + ranks : "";
  if (difference.kind == DifferenceKind::order) return "has the reference's values in another order" + where;
  if (difference.kind == DifferenceKind::replicas)
    return "differs from the reference's, and between " + ranks;
  if (difference.kind == DifferenceKind::same_shard)
    return fmt::format("differs from the reference's ({} hold the same shard)", ranks);
  return "differs from the reference's" + where;
}

}  // namespace

DigestDifferences compare_digests(const Json& reference, const std::vector<Json>& by_rank) {
  // A rank that has only some of the layers or experts may number them from 0.
  struct Series {
    std::set<ValueSums> values;
    int64_t size = 0;
    std::map<int, int64_t> size_by_rank;
  };
  std::map<std::string, Series> series;
  for (const auto& [name, digest] : reference.items()) {
    Series& own = series[without_digits(name)];
    own.values.insert(WeightDigest::from_json(digest).values);
    ++own.size;
  }
  DigestDifferences result{.ranks = static_cast<int>(by_rank.size())};
  std::map<std::string, std::vector<EqualCopies>> held;
  for (int rank = 0; rank < result.ranks; ++rank) {
    for (const auto& [name, json] : by_rank[rank].items()) {
      const WeightDigest digest = WeightDigest::from_json(json);
      std::vector<EqualCopies>& all = held[name];
      const auto equal = std::ranges::find_if(all, [&](const EqualCopies& each) {
        return each.digest.dtype == digest.dtype && each.digest.same_as(digest);
      });
      (equal == all.end() ? all.emplace_back(EqualCopies{digest}) : *equal).ranks.push_back(rank);
      ++series[without_digits(name)].size_by_rank[rank];
    }
  }
  const std::set<ValueSums> none;
  for (const auto& [name, digest] : reference.items()) {
    if (!held.contains(name)) continue;
    const Series& own = series.at(without_digits(name));
    const bool is_divided =
        std::ranges::any_of(own.size_by_rank, [&](const auto& each) { return each.second < own.size; });
    HeldTensor(name, WeightDigest::from_json(digest), held.at(name), is_divided ? own.values : none)
        .compare(result);
  }
  return result;
}

std::string describe(const DigestDifferences& differences, const std::optional<std::string>& diverged_tap,
                     std::string_view noun) {
  const bool has_suspect = std::ranges::any_of(differences.differing, [&](const DigestDifference& each) {
    return diverged_tap && each.may_be_by_design && is_next_to(each.name, *diverged_tap);
  });
  std::map<DifferenceKind, std::vector<const DigestDifference*>> by_kind;
  for (const DigestDifference& each : differences.differing) {
    if (has_suspect || !each.may_be_by_design) by_kind[each.kind].push_back(&each);
  }
  std::vector<std::string> parts;
  for (const auto& [kind, all] : by_kind) {
    std::vector<std::string> others;
    for (size_t i = 1; i < all.size(); ++i) others.push_back(all[i]->name);
    parts.push_back(fmt::format("the {} {} {}{}", noun, all[0]->name,
                                difference_text(*all[0], differences.ranks > 1),
                                others.empty() ? "" : ", like " + first_few(others)));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

Json renamed_digests(const Renames& rules, const Json& digests) {
  if (rules.empty()) return digests;
  Json result;
  for (const auto& [name, digest] : digests.items()) result[renamed(rules, name)] = digest;
  return result;
}

Json joined_digest(const std::vector<Json>& parts, int axis) {
  std::vector<WeightDigest> digests;
  std::ranges::transform(parts, std::back_inserter(digests), WeightDigest::from_json);
  const std::optional<WeightDigest> whole = concatenation(digests, axis);
  if (!whole) return {};
  return {{"dtype", whole->dtype},    {"shape", whole->shape},     {"nonzero", whole->values.nonzero},
          {"sum", whole->values.sum}, {"moments", whole->moments}, {"magnitude", whole->magnitude}};
}

}  // namespace lockstep
