// Draws random maps, and checks that the pure aligner recovers each and finds a wrong row under it.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "align/known_maps.h"
#include "core/tap_key.h"
#include "unit/arrays.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr int kDrawnMaps = 150;

// One engine's layout of a tap, and values for it. Rows are numbered across the reference's tensors.
class DrawnLayout {
 public:
  struct Piece {
    int rank = 0;
    int call = 1;
    Indices rows;
    Indices columns;
    std::vector<double> values;
  };

  DrawnLayout(int seed, DType dtype) : random_(seed), dtype_(dtype) {
    for (int64_t i = pick(1, 4); i > 0; --i) lengths_.push_back(pick(12, 30));
    const std::vector<Indices> columns = draw_columns();
    const std::vector<Indices> shards = draw_shards();
    const int64_t replicas = pick(1, 2);
    const int64_t calls = pick(1, 3);
    for (int call = 0; call < calls; ++call) {
      int rank = 0;
      for (const Indices& shard : shards) {
        const Range own = split_range(std::ssize(shard), calls, call);
        for (int64_t i = 0; i < replicas * std::ssize(columns); ++i)
          pieces.push_back({rank++,
                            call + 1,
                            {shard.begin() + own.begin, shard.begin() + own.end},
                            columns[i % columns.size()]});
      }
    }
    std::erase_if(pieces, [](const Piece& piece) { return piece.rows.empty(); });
  }

  int64_t pick(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random_() % (most - least + 1));
  }
  int64_t rows() const { return std::reduce(lengths_.begin(), lengths_.end()); }

  // With `repeats`, about a third of the rows equal an earlier one or are zero.
  void draw_values(bool repeats = false) {
    exact_.resize(rows() * width_);
    std::ranges::generate(exact_, [&] { return normal(); });
    for (int64_t row = 1; repeats && row < rows(); ++row) {
      if (pick(0, 2) == 0) std::copy_n(&exact_[pick(0, row - 1) * width_], width_, &exact_[row * width_]);
      if (pick(0, 15) == 0) std::fill_n(&exact_[row * width_], width_, 0);
    }
    for (Piece& piece : pieces) {
      piece.values.clear();
      for (const int64_t row : piece.rows) {
        for (const int64_t column : piece.columns) {
          const double noise = 1 + (epsilon_of(dtype_) * normal() / 2);
          piece.values.push_back(row == kUnmapped ? normal() : exact_[(row * width_) + column] * noise);
        }
      }
    }
  }

  void corrupt(Piece& piece, int64_t own) {
    std::generate_n(&piece.values[own * piece.columns.size()], piece.columns.size(),
                    [&] { return normal(); });
  }

  struct Result {
    TapMap map;
    // The reference's rows that the variant has wrong, and how many it lacks.
    Indices wrong;
    int64_t missing = 0;
  };

  // Without `known`, finds the map from the values.
  Result align(const TapMap* known = nullptr) const {
    Result result;
    TapMap& map = result.map;
    std::vector<RankPiece> variant;
    for (const Piece& piece : pieces) {
      const Shape shape{std::ssize(piece.rows), std::ssize(piece.columns)};
      variant.push_back(
          {piece.rank, {TapKey{"mlp", piece.call}.name(), {}, {}, array_of(piece.values, dtype_, shape)}});
      map.shapes.pieces.push_back({piece.rank, piece.call, shape});
    }
    std::vector<ReferenceTap> references;
    const Array whole = array_of(exact_, dtype_, {rows(), width_});
    for (int64_t start = 0; const int64_t length : lengths_) {
      references.push_back(
          {{.values = whole.take(0, {Range{0, length}.shifted(std::exchange(start, start + length))})}});
      map.shapes.references.push_back({1, start, {length, width_}});
    }
    const TapRows tap(variant, references, {}, epsilon_of(dtype_));
    map.columns = known != nullptr ? known->columns : find_columns(tap.tables()).value_or(ColumnMaps());
    if (map.columns.empty()) return result;
    map.rows = known != nullptr ? known->rows : find_rows(tap.tables(), map.columns);
    int64_t index = 0;
    for (const JoinedTap& joined : tap.join(map.rows, map.columns)) {
      result.missing += joined.missing_rows;
      for (const double value : numbers_in(joined.values.value())) {
        if (std::fabs(value - exact_[index]) > 16 * epsilon_of(dtype_))
          result.wrong.push_back(index / width_);
        ++index;
      }
    }
    result.wrong.erase(std::ranges::unique(result.wrong).begin(), result.wrong.end());
    return result;
  }

  // A piece, and one of its rows that is not filler.
  std::pair<Piece*, int64_t> pick_row() {
    while (true) {
      Piece& piece = pieces[pick(0, std::ssize(pieces) - 1)];
      const int64_t own = pick(0, std::ssize(piece.rows) - 1);
      if (piece.rows[own] != kUnmapped) return {&piece, own};
    }
  }

  std::vector<Piece> pieces;

 private:
  double normal() {
    double sum = 0;
    for (int i = 0; i < 3; ++i) sum += (static_cast<double>(random_()) * 0x1p-31) - 1;
    return sum;
  }

  // Up to three segments, each split over the same ranks.
  std::vector<Indices> draw_columns() {
    std::vector<Indices> shards(pick(1, 3));
    for (int64_t segment = pick(1, 3); segment > 0; --segment) {
      const int64_t each = pick(8, 12);
      for (Indices& shard : shards) {
        for (int64_t i = 0; i < each; ++i) shard.push_back(width_++);
      }
    }
    return shards;
  }

  // Contiguous, zigzag, striped or shuffled, with a replicated segment and with filler.
  std::vector<Indices> draw_shards() {
    const int64_t ranks = pick(1, 4);
    const int64_t order = pick(0, 3);
    Indices rest = first_indices(rows());
    std::vector<Indices> shards(ranks, {rest.begin(), rest.begin() + (pick(0, 1) * pick(1, 6))});
    rest.erase(rest.begin(), rest.begin() + std::ssize(shards.front()));
    rest.resize(rest.size() + (pick(0, 1) * pick(1, 5)), kUnmapped);
    const int64_t count = std::ssize(rest);
    for (int64_t i = count - 1; order == 3 && i > 0; --i) std::swap(rest[i], rest[pick(0, i)]);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t chunk = i * 2 * ranks / count;
      const int64_t zigzag = std::min(chunk, (2 * ranks) - 1 - chunk);
      shards[std::array{chunk / 2, zigzag, i % ranks, chunk / 2}.at(order)].push_back(rest[i]);
    }
    return shards;
  }

  std::mt19937 random_;
  DType dtype_;
  // Of each call or sample of the reference.
  Indices lengths_;
  int64_t width_ = 0;
  std::vector<double> exact_;
};

class DrawnMap : public testing::TestWithParam<DType> {
 protected:
  template <typename Check>
  static void for_each_layout(const Check& check) {
    for (int seed = 0; seed < kDrawnMaps; ++seed) {
      SCOPED_TRACE(testing::Message() << "seed " << seed);
      DrawnLayout layout(seed, GetParam());
      layout.draw_values();
      check(layout);
    }
  }
};

INSTANTIATE_TEST_SUITE_P(RowMap, DrawnMap, testing::Values(DType::float32, DType::bfloat16),
                         [](const auto& info) { return std::string(name_of(info.param)); });

TEST_P(DrawnMap, IsRecovered) {
  for_each_layout([](DrawnLayout& layout) {
    const TapMap map = layout.align().map;
    ASSERT_EQ(map.columns.size(), layout.pieces.size());
    for (size_t i = 0; i < layout.pieces.size(); ++i) {
      ASSERT_EQ(map.columns[i], layout.pieces[i].columns) << "piece " << i;
      ASSERT_EQ(map.rows.pieces[i].rows, layout.pieces[i].rows) << "piece " << i;
    }
  });
}

TEST_P(DrawnMap, IsNotConfusedByEqualRows) {
  for_each_layout([](DrawnLayout& layout) {
    layout.draw_values(true);
    const auto [map, wrong, missing] = layout.align();
    ASSERT_FALSE(map.columns.empty());
    EXPECT_THAT(wrong, IsEmpty());
    EXPECT_EQ(missing, 0);
    KnownMaps known;
    known.add("embed", map, nullptr, false);
    layout.draw_values();
    EXPECT_FALSE(known.add("attn", layout.align().map, nullptr, false).is_moved);
  });
}

TEST_P(DrawnMap, ShowsARowThatIsWrongOnEveryRank) {
  for_each_layout([](DrawnLayout& layout) {
    const auto [chosen, own] = layout.pick_row();
    const int64_t row = chosen->rows[own];
    for (DrawnLayout::Piece& piece : layout.pieces) {
      const auto place = std::ranges::find(piece.rows, row);
      if (place != piece.rows.end()) layout.corrupt(piece, place - piece.rows.begin());
    }
    EXPECT_THAT(layout.align().wrong, ElementsAre(row));
  });
}

TEST_P(DrawnMap, ShowsOneWrongCopyUnderTheMapOfAnEarlierTap) {
  for_each_layout([](DrawnLayout& layout) {
    const TapMap earlier = layout.align().map;
    layout.draw_values();
    const auto [piece, own] = layout.pick_row();
    layout.corrupt(*piece, own);
    EXPECT_THAT(layout.align(&earlier).wrong, ElementsAre(piece->rows[own]));
  });
}

TEST_P(DrawnMap, ShowsRowsThatHaveMoved) {
  for_each_layout([](DrawnLayout& layout) {
    const TapMap earlier = layout.align().map;
    const auto [first, i] = layout.pick_row();
    auto [second, j] = layout.pick_row();
    while (second->rows[j] == first->rows[i] || second->columns != first->columns)
      std::tie(second, j) = layout.pick_row();
    std::swap(first->rows[i], second->rows[j]);
    layout.draw_values();
    const auto [low, high] = std::minmax(first->rows[i], second->rows[j]);
    EXPECT_THAT(layout.align(&earlier).wrong, ElementsAre(low, high));
    KnownMaps known;
    known.add("norm", earlier, nullptr, false);
    EXPECT_EQ(known.add("attn", layout.align().map, nullptr, false).note,
              "its rows are right, but in other places than in norm");
  });
}

TEST_P(DrawnMap, ShowsARowThatWasDropped) {
  for_each_layout([](DrawnLayout& layout) {
    const auto [chosen, own] = layout.pick_row();
    const int64_t row = chosen->rows[own];
    for (DrawnLayout::Piece& piece : layout.pieces) std::erase(piece.rows, row);
    std::erase_if(layout.pieces, [](const DrawnLayout::Piece& piece) { return piece.rows.empty(); });
    layout.draw_values();
    const auto [map, wrong, missing] = layout.align();
    // Filler takes the place of a missing row, and is then wrong there.
    EXPECT_EQ(wrong, missing == 1 ? Indices() : Indices{row});
    for (const RowMap::Piece& piece : map.rows.pieces)
      EXPECT_TRUE(missing == 0 || std::ranges::count(piece.rows, row) == 0);
  });
}

}  // namespace
}  // namespace lockstep
