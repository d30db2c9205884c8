#include "history/diff.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <thread>

#include "cases/patch_precision.h"
#include "cases/tap_name.h"
#include "compare/rules.h"
#include "core/error.h"
#include "core/glob.h"
#include "history/tensor_set.h"
#include "results/run_files.h"
#include "store/activation_file.h"

namespace lockstep {
namespace {

// Returns the whole region if the shard map does not match `shape`.
Region unpadded_in(const ShardMap& shard_map, int64_t sample, const Shape& shape) {
  Region region = whole_region(shape);
  for (const auto& [axis, segments] : shard_map.placement.padded) {
    std::vector<Range> real;
    real.reserve(segments.size());
    int64_t offset = 0;
    for (const Segment& segment : segments) {
      const int64_t size = segment.extent + segment.trimmed;
      const int64_t length =
          segment.lengths.empty() ? segment.extent : segment.lengths.at(sample - shard_map.samples.begin);
      real.push_back(segment.real_end(length, size).shifted(offset));
      offset += size;
    }
    if (axis >= std::ssize(shape) || shape[axis] != offset) return whole_region(shape);
    if (total_size(real) < offset) region[axis] = std::move(real);
  }
  return region;
}

// Returns the positions of one sample's tap that are not padding. Either map may be null. If both are, or
// if they disagree, it returns all positions, because one that is real on either side must be compared.
Region unpadded_region(const ShardMap* a, const ShardMap* b, int64_t sample, const Shape& shape) {
  if (a == nullptr && b == nullptr) return whole_region(shape);
  const Region ours = unpadded_in(a != nullptr ? *a : *b, sample, shape);
  const Region theirs = unpadded_in(b != nullptr ? *b : *a, sample, shape);
  return ours == theirs ? ours : whole_region(shape);
}

Array take_region(const Region& region, Array whole) {
  for (int axis = 0; axis < std::ssize(region); ++axis) {
    if (total_size(region[axis]) != whole.shape()[axis]) whole = whole.take(axis, region[axis]);
  }
  return whole;
}

namespace fs = std::filesystem;
using DiffState = TensorDiff::State;

// Each thread holds a tensor of every side in memory, and more threads would only wait for the disk.
constexpr size_t kMaxDiffThreads = 4;

// One tensor on each side. Null where a side does not have it.
struct TensorSides {
  const TensorSet::Item* a = nullptr;
  const TensorSet::Item* b = nullptr;
  const TensorSet::Item* oracle = nullptr;
  const ShardMap* shards_a = nullptr;
  const ShardMap* shards_b = nullptr;
};

// Returns the dtype of the combination that wrote the file. Dumps and oracles have none.
std::optional<DType> computed_dtype(const TensorSet& set) {
  constexpr std::string_view kKey = ",dtype=";
  if (!set.index || set.index->role == "oracle") return std::nullopt;
  const std::string& id = set.index->combination;
  const size_t at = id.find(kKey);
  if (at == std::string::npos) return std::nullopt;
  const size_t begin = at + kKey.size();
  return parse_dtype(id.substr(begin, id.find(',', begin) - begin));
}

bool are_comparable(const Array& a, const Array& b) {
  return a.shape() == b.shape() && is_complex(a.dtype()) == is_complex(b.dtype());
}

void measure_sides(const TensorSides& sides, const Check& check, DType computed, TensorDiff& diff) {
  Array a = sides.a->read();
  Array b = sides.b->read();
  diff.figures.elements = a.size();
  if (!are_comparable(a, b)) {
    diff.state = DiffState::differs;
    diff.note = fmt::format("it is {} {} in A, and {} {} in B", name_of(a.dtype()), to_string(a.shape()),
                            name_of(b.dtype()), to_string(b.shape()));
    return;
  }
  if (same_bits(a, b)) return;
  std::optional<Array> oracle;
  if (sides.oracle != nullptr && sides.oracle->read) oracle = sides.oracle->read();
  if (oracle && !are_comparable(a, *oracle)) oracle.reset();

  const Region real = unpadded_region(sides.shards_a, sides.shards_b, diff.key.sample, a.shape());
  a = take_region(real, a);
  b = take_region(real, b);
  if (oracle) oracle = take_region(real, *oracle);
  diff.padded = diff.figures.elements - a.size();
  diff.figures.elements = a.size();
  if (diff.padded > 0 && same_bits(a, b)) return;
  Finding finding =
      apply_rule(a, b, oracle, tolerance_for(check, computed, Precisions{a.dtype(), b.dtype()}.coarser()),
                 {.with_median = false});
  diff.state = finding.state == TapState::diverged ? DiffState::differs : DiffState::inconclusive;
  if (finding.state == TapState::pass) diff.state = DiffState::close;
  diff.figures = finding.figures;
  diff.note = std::move(finding.note);
}

void compare_sides(const TensorSides& sides, const Check& check, DType computed, TensorDiff& diff) {
  if (sides.a == nullptr || sides.b == nullptr) {
    diff.state = sides.a == nullptr ? DiffState::only_in_b : DiffState::only_in_a;
  } else if (!sides.a->read || !sides.b->read) {
    diff.state = DiffState::not_kept;
    if (sides.a->read || sides.b->read) diff.note = sides.a->read ? "only A kept it" : "only B kept it";
  } else {
    try {
      measure_sides(sides, check, computed, diff);
    } catch (const InputError& error) {
      const auto& [where, message] = error.diagnostics().front();
      diff = {diff.key, DiffState::unreadable, {}, fmt::format("{}: {}", where.file, message)};
    } catch (const std::exception& error) {
      diff = {diff.key, DiffState::unreadable, {}, error.what()};
    }
  }
}

bool is_wanted(const TensorKey& key, const DiffOptions& options) {
  const auto matches = [&](const std::string& glob) { return glob_matches_tap(glob, key.name); };
  return (!options.sample || key.sample == *options.sample) &&
         std::ranges::none_of(options.check.ignore, matches) &&
         (options.taps.empty() || std::ranges::any_of(options.taps, matches));
}

const ShardMap* shard_map_in(const TensorSet& set, const TensorKey& key) {
  return key.kind == TensorKey::Kind::tap ? set.shard_maps.find(key.name, key.sample) : nullptr;
}

// Matches tensors by key, and appends one entry to `tensors` for each match that it returns.
std::vector<TensorSides> pair_up(const std::vector<TensorSet>& sets, const DiffOptions& options,
                                 std::vector<TensorDiff>& tensors) {
  constexpr std::array kSides{&TensorSides::a, &TensorSides::b, &TensorSides::oracle};
  std::vector<TensorSides> pairs;
  std::map<TensorKey, size_t> places;
  for (size_t side = 0; side < sets.size(); ++side) {
    for (const TensorSet::Item& item : sets[side].items) {
      if (!is_wanted(item.key, options) ||
          (kSides.at(side) == &TensorSides::oracle && !places.contains(item.key)))
        continue;
      const auto [place, is_new] = places.emplace(item.key, pairs.size());
      if (is_new) {
        pairs.push_back(
            {.shards_a = shard_map_in(sets[0], item.key), .shards_b = shard_map_in(sets[1], item.key)});
        tensors.push_back({item.key});
      }
      pairs[place->second].*kSides.at(side) = &item;
    }
  }
  return pairs;
}

std::vector<TensorSet> open_sides(const fs::path& a, const fs::path& b,
                                  const std::optional<fs::path>& oracle) {
  std::vector<TensorSet> sets{open_tensor_set(a), open_tensor_set(b)};
  if (oracle) sets.push_back(open_tensor_set(*oracle));
  return sets;
}

FileDiff diff_sets(std::vector<TensorSet> sets, const DiffOptions& options) {
  const auto activations =
      std::ranges::find_if(sets, [](const TensorSet& set) { return set.index != nullptr; });
  FileDiff diff{.has_samples = activations != sets.end()};
  if (options.sample && !diff.has_samples)
    throw InputError({}, "--sample needs an activation file: dumps have no samples");
  for (TensorSet& set : sets) {
    if (diff.has_samples && !set.index) split_by_sample(set, *activations->index, options.sample);
  }
  // An oracle's inputs have a wider dtype, so they always differ.
  const auto has_inputs = [](const TensorSet& set) { return set.index && set.index->role != "oracle"; };
  if (has_inputs(sets[0]) && has_inputs(sets[1]))
    diff.inputs = changed_inputs(*sets[0].index, *sets[1].index);

  const auto computed_in = [&](size_t side) { return computed_dtype(sets[side]).value_or(DType::float64); };
  const DType computed = Precisions{computed_in(0), computed_in(1)}.coarser();
  const std::vector<TensorSides> pairs = pair_up(sets, options, diff.tensors);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < pairs.size(); i = next++)
      compare_sides(pairs[i], options.check, computed, diff.tensors[i]);
  };
  {
    const size_t threads =
        std::min({size_t{std::thread::hardware_concurrency()}, kMaxDiffThreads, pairs.size()});
    std::vector<std::jthread> workers;
    workers.reserve(threads);
    for (size_t i = 1; i < threads; ++i) workers.emplace_back(work);
    work();
  }
  return diff;
}

// A reference's file does not record its padding, so take that from one of its variants.
void copy_shard_maps_from_variant(const SavedRun& run, const RunFile& file, TensorSet& set) {
  const std::optional<std::string>& variant = file.combination->activations;
  if (!set.index || set.index->role != "reference" || !variant) return;
  try {
    set.shard_maps = ShardMapTable::from_json(ActivationReader(run.folder / *variant).placements());
  } catch (const std::runtime_error&) {
    // The damaged file is reported when it is compared itself.
    set.shard_maps = {};
  }
}

FileDiff diff_entry(const SavedRun& a, const RunFile* in_a, const SavedRun& b, const RunFile* in_b,
                    const DiffOptions& options) {
  FileDiff diff;
  if (in_a == nullptr || in_b == nullptr) {
    diff.problem = in_a == nullptr ? "only B has it" : "only A has it";
  } else if (in_a->file.empty() || in_b->file.empty()) {
    diff.problem = in_a->file.empty() ? "it did not finish in A" : "it did not finish in B";
  } else {
    std::optional<fs::path> oracle = a.folder / oracle_file(*in_a);
    if (options.check.rule != Rule::calibrated || !fs::exists(*oracle)) oracle.reset();
    try {
      std::vector<TensorSet> sets = open_sides(a.folder / in_a->file, b.folder / in_b->file, oracle);
      copy_shard_maps_from_variant(a, *in_a, sets[0]);
      copy_shard_maps_from_variant(b, *in_b, sets[1]);
      diff = diff_sets(std::move(sets), options);
    } catch (const InputError& error) {
      const auto& [where, message] = error.diagnostics().front();
      diff.problem = where.file.empty() ? message : fmt::format("{}: {}", where.file, message);
    }
  }
  diff.id = (in_a != nullptr ? in_a : in_b)->id;
  return diff;
}

}  // namespace

FileDiff diff_files(const fs::path& a, const fs::path& b, const std::optional<fs::path>& oracle,
                    const DiffOptions& options) {
  return diff_sets(open_sides(a, b, oracle), options);
}

std::vector<FileDiff> diff_runs(const SavedRun& a, const SavedRun& b, const std::vector<std::string>& only,
                                const DiffOptions& options) {
  const std::vector<RunFile> files_a = compared_files(a.record);
  const std::vector<RunFile> files_b = compared_files(b.record);
  std::map<std::string_view, const RunFile*> unmatched;
  for (const RunFile& each : files_b) unmatched[each.id] = &each;
  std::vector<FileDiff> files;
  const auto add = [&](const RunFile* in_a, const RunFile* in_b) {
    if (only.empty() || any_glob_matches(only, (in_a != nullptr ? in_a : in_b)->id))
      files.push_back(diff_entry(a, in_a, b, in_b, options));
  };
  for (const RunFile& each : files_a) {
    const auto in_b = unmatched.extract(each.id);
    add(&each, in_b ? in_b.mapped() : nullptr);
  }
  for (const RunFile& each : files_b) {
    if (unmatched.contains(each.id)) add(nullptr, &each);
  }
  return files;
}

}  // namespace lockstep
