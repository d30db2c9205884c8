// Puts a TapMap into a few words. Nothing is decided by them.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "align/tap_map.h"
#include "compare/candidates.h"
#include "core/format.h"

namespace lockstep {
namespace {

// For each position along something: the index, along one layout axis, of the ranks that hold it.
class Owners {
 public:
  void add(int64_t position, int owner) {
    if (position >= std::ssize(owners_)) owners_.resize(position + 1, kUnknown);
    owners_[position] = owners_[position] == kUnknown || owners_[position] == owner ? owner : kSeveral;
  }
  bool is_split() const {
    return std::ranges::any_of(owners_, [](int owner) { return owner >= 0; });
  }
  bool is_disjoint() const { return runs(0).size() > 1 && std::ranges::count(owners_, kSeveral) == 0; }

  std::string describe(const NamedAxis& over, size_t axis, int64_t extent) const {
    const std::vector<Run> all = runs(extent);
    if (is_zigzag(all, over.degree)) return "zigzag over " + over.name;
    bool is_striped = std::ssize(all) > over.degree;
    for (int64_t i = 0; i < std::ssize(owners_); ++i)
      is_striped &= owners_[i] == kUnknown || owners_[i] == i % over.degree;
    if (is_striped) return "striped over " + over.name;
    // Each pass through the ranks is one segment.
    std::vector<Run> segments;
    for (const Run& run : all) {
      if (segments.empty() || segments.back().owner == kSeveral || run.owner < segments.back().owner)
        segments.emplace_back();
      segments.back() = {run.owner, segments.back().length + run.length};
    }
    constexpr size_t kMaxSegments = 16;
    const bool has_lone_shard =
        std::ranges::any_of(segments, [](const Run& each) { return each.owner == 0; });
    if (segments.size() > kMaxSegments || (segments.size() > 1 && has_lone_shard))
      return fmt::format("{}: axis {} in another order", over.name, axis);
    std::vector<std::string> lengths;
    lengths.reserve(segments.size());
    for (const Run& each : segments)
      lengths.push_back(fmt::format("{}{}", each.length, each.owner == kSeveral ? " replicated" : ""));
    const std::string text = fmt::format("{}: split on axis {}", over.name, axis);
    return segments.size() > 1 ? fmt::format("{} as {}", text, fmt::join(lengths, "+")) : text;
  }

 private:
  static constexpr int kSeveral = -1;
  static constexpr int kUnknown = -2;
  struct Run {
    int owner = 0;
    int64_t length = 0;
  };

  // A position whose owner is unknown belongs to the run before it.
  std::vector<Run> runs(int64_t extent) const {
    std::vector<Run> all;
    int64_t start = 0;
    for (int64_t position = 0; position < std::ssize(owners_); ++position) {
      const int owner = owners_[position];
      if (owner == kUnknown || (!all.empty() && all.back().owner == owner)) continue;
      if (!all.empty()) all.back().length = position - std::exchange(start, position);
      all.push_back({owner});
    }
    if (!all.empty()) all.back().length = extent - start;
    return all;
  }

  static bool is_zigzag(const std::vector<Run>& all, int degree) {
    for (int i = 0; i < std::ssize(all); ++i) {
      if (all[i].owner != std::min(i, (2 * degree) - 2 - i)) return false;
    }
    return std::ssize(all) > degree;
  }

  std::vector<int> owners_;
};

class MapDescription {
 public:
  MapDescription(const TapMap& map, const Layout& layout)
      : map_(map), layout_(layout), starts_(map.reference_starts()) {}

  std::string over(const NamedAxis& axis) const {
    std::set<int> holders;
    for (const TapShapes::Piece& piece : map_.shapes.pieces)
      holders.insert(layout_.index_along(axis.name, piece.rank));
    if (holders.size() == 1) return fmt::format("{}: on rank {} only", axis.name, *holders.begin());
    if (std::ranges::count(map_.summed, axis.name) > 0) return axis.name + ": partial sum";
    const size_t fullest = fullest_for(axis);
    const Shape& shape = map_.shapes.references[fullest].shape;
    const std::vector<Owners> owners = owners_along(axis, fullest);
    if (owners[shape.size()].is_disjoint()) return axis.name + ": split by call";
    if (owners[shape.size() + 1].is_disjoint()) return axis.name + ": split by sample";
    for (const auto test : {&Owners::is_disjoint, &Owners::is_split}) {
      for (size_t i = 0; i < shape.size(); ++i) {
        if ((owners[i].*test)()) return owners[i].describe(axis, i, shape[i]);
      }
    }
    return axis.name + ": replicated";
  }

  // What holds on each rank alone, or "".
  std::string within_a_rank() const {
    const auto calls_in = [](const auto& entries) {
      std::set<int> calls;
      for (const auto& entry : entries) calls.insert(entry.call);
      return std::ssize(calls);
    };
    const auto& [pieces, references] = map_.shapes;
    if (calls_in(pieces) != calls_in(references))
      return fmt::format("{} for the reference's {}", counted(calls_in(pieces), "call"),
                         calls_in(references));
    if (calls_in(pieces) > 1) return "rows matched across calls";
    if (layout_.ranks_per_forward() > 1) return "";
    std::pair<size_t, int64_t> latest;
    bool is_ordered = true;
    for_each_row([&](int /*rank*/, size_t block, int64_t row) {
      is_ordered &= std::exchange(latest, {block, row}) <= std::pair(block, row);
    });
    if (!is_ordered) return "rows in another order";
    const Shape& own = pieces.front().shape;
    const bool is_stacked = own.size() > 2 && own.front() == std::ssize(references);
    return is_stacked ? "rows in the same order" : "samples packed end to end";
  }

 private:
  // Visits the rows whose place is certain.
  template <typename Visit>
  void for_each_row(const Visit& visit) const {
    for (size_t i = 0; i < map_.rows.pieces.size(); ++i) {
      const RowMap::Piece& piece = map_.rows.pieces[i];
      for (size_t own = 0; own < piece.rows.size(); ++own) {
        if (!piece.is_certain[own]) continue;
        const size_t block = reference_at(starts_, piece.rows[own]);
        visit(map_.shapes.pieces[i].rank, block, piece.rows[own] - starts_[block]);
      }
    }
  }

  // An inner axis divides what the outer ones leave to it, so one group of ranks along it stands for all.
  bool is_in_first_group(int rank, const NamedAxis& axis, int stride) const {
    return rank / (stride * axis.degree) == map_.shapes.pieces.front().rank / (stride * axis.degree);
  }

  // The reference in which that group has the most rows of certain place.
  size_t fullest_for(const NamedAxis& axis) const {
    std::vector<int64_t> known(map_.shapes.references.size());
    const int stride = layout_.stride(axis.name);
    for_each_row([&](int rank, size_t block, int64_t /*row*/) {
      known[block] += is_in_first_group(rank, axis, stride) ? 1 : 0;
    });
    return std::ranges::max_element(known) - known.begin();
  }

  // One for each tensor axis, then for the calls and for the samples.
  std::vector<Owners> owners_along(const NamedAxis& axis, size_t fullest) const {
    const Shape& shape = map_.shapes.references[fullest].shape;
    std::vector<Owners> owners(shape.size() + 2);
    const size_t channels = map_.axis.index_in(shape);
    const int stride = layout_.stride(axis.name);
    for_each_row([&](int rank, size_t block, int64_t row) {
      if (!is_in_first_group(rank, axis, stride)) return;
      const int owner = rank / stride % axis.degree;
      owners[shape.size()].add(map_.shapes.references[block].call, owner);
      owners[shape.size() + 1].add(map_.shapes.references[block].sample, owner);
      for (size_t i = block == fullest ? shape.size() : 0; i-- > 0;) {
        if (i != channels) owners[i].add(std::exchange(row, row / shape[i]) % shape[i], owner);
      }
    });
    for (size_t i = 0; channels < shape.size() && i < map_.columns.size(); ++i) {
      const int rank = map_.shapes.pieces[i].rank;
      for (const int64_t column : map_.columns[i]) {
        if (column != kUnmapped && is_in_first_group(rank, axis, stride))
          owners[channels].add(column, rank / stride % axis.degree);
      }
    }
    return owners;
  }

  const TapMap& map_;
  const Layout& layout_;
  Indices starts_;
};

}  // namespace

std::string describe(const TapMap& map, const Layout& layout) {
  const MapDescription description(map, layout);
  std::vector<std::string> parts;
  for (const NamedAxis& axis : forward_axes(layout)) parts.push_back(description.over(axis));
  parts.push_back(description.within_a_rank());
  if (map.unmapped_rows() > 0) parts.emplace_back("filler rows");
  std::erase(parts, "");
  return fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace lockstep
