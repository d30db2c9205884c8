#include "explain/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "core/tap_key.h"
#include "explain/fits.h"

namespace lockstep::explain {
namespace {

constexpr int64_t kMaxQueries = 256;
constexpr int64_t kMaxUngroupedKeys = 512;
// The most multiplications to spend on the normal equations of one set of queries.
constexpr double kSolvingBudget = 3e8;

std::vector<double> as_doubles(const Array& array) {
  const Array wide = array.cast(DType::float64);
  return {wide.as<double>().begin(), wide.as<double>().end()};
}

// Solves `matrix` × x = `rhs` by Cholesky's method. Only the lower triangle is read, and it may be singular.
std::vector<double> solve_symmetric(std::vector<std::vector<double>> matrix, std::vector<double> rhs) {
  const size_t size = rhs.size();
  double trace = 0;
  for (size_t i = 0; i < size; ++i) trace += matrix[i][i];
  for (size_t i = 0; i < size; ++i) matrix[i][i] += 1e-14 * trace;
  for (size_t i = 0; i < size; ++i) {
    std::vector<double>& row = matrix[i];
    for (size_t j = 0; j <= i; ++j) {
      const double rest = row[j] - std::inner_product(row.data(), row.data() + j, matrix[j].data(), 0.0);
      row[j] = j < i ? rest / matrix[j][j] : std::sqrt(rest);
    }
    rhs[i] = (rhs[i] - std::inner_product(row.data(), row.data() + i, rhs.data(), 0.0)) / row[i];
  }
  for (size_t i = size; i-- > 0;) {
    rhs[i] /= matrix[i][i];
    for (size_t j = 0; j < i; ++j) rhs[j] -= matrix[i][j] * rhs[i];
  }
  return rhs;
}

}  // namespace

void SoftmaxAverage::add(double score, double weight, std::span<const double> value) {
  if (weight == 0) return;
  if (empty() || score > max_score_) {
    const double rescale = empty() ? 0 : std::exp(max_score_ - score);
    for (double& each : sum_) each *= rescale;
    total_ *= rescale;
    max_score_ = score;
  }
  const double share = weight * std::exp(score - max_score_);
  total_ += share;
  for (size_t i = 0; i < value.size(); ++i) sum_[i] += share * value[i];
}

std::vector<double> SoftmaxAverage::result() const {
  std::vector<double> mean = sum_;
  for (double& each : mean) each = empty() ? 0 : each / total_;
  return mean;
}

std::optional<ReferenceAttention> ReferenceAttention::load(const DivergedTap& diverged, const TapGrid& grid) {
  const TapKey key = TapKey::parse(diverged.tap);
  if (key.probe != "attended") return std::nullopt;
  std::vector<Array> parts;
  for (const char* part : {"queries", "keys", "values", "attended"}) {
    const auto found = diverged.run.reader.reference(key.with_probe(part).name(), grid.sample);
    if (!found || found->shape().size() != 4 || found->shape()[0] != 1 || !is_floating(found->dtype()))
      return std::nullopt;
    parts.push_back(*found);
  }
  const Shape& shape = parts[1].shape();
  if (parts[2].shape() != shape || parts[3].shape() != parts[0].shape() || parts[0].shape()[2] != shape[2])
    return std::nullopt;

  ReferenceAttention attention;
  attention.key_count_ = shape[1];
  attention.heads_ = shape[2];
  attention.channels_ = shape[3];
  // A joint attention's output is split into streams, so the tap may be only a slice of it.
  const std::vector<double> whole = as_doubles(parts[3]);
  const auto start = std::ranges::search(whole, grid.reference).begin() - whole.begin();
  if (start == std::ssize(whole) || start % shape[3] != 0 || grid.columns % shape[3] != 0)
    return std::nullopt;
  attention.first_query_ = start / shape[3];
  attention.queries_ = as_doubles(parts[0]);
  attention.keys_ = as_doubles(parts[1]);
  attention.values_ = as_doubles(parts[2]);
  // The empty key's value.
  attention.values_.resize(attention.values_.size() + (shape[2] * shape[3]));
  attention.group_keys(diverged);

  std::vector<GridRow> rows;
  for (int64_t i = 0; i < grid.rows; ++i) {
    if (grid.real_rows[i]) rows.push_back({&grid, &grid.reference, i});
  }
  attention.mask_.assign(shape[1], 1);
  attention.mask_.push_back(0);
  const double limit = 4 * ErrorRegion::of(diverged, rows, Rule::calibrated).noise;
  const std::optional<KeyWeights> mask =
      attention.fit_weights(attention.queries_in(rows, grid.real_columns), limit);
  if (!mask) return std::nullopt;
  attention.mask_ = *mask;
  return attention;
}

void ReferenceAttention::group_keys(const DivergedTap& diverged) {
  std::set<int64_t> cuts{0, key_count_, key_count_ + 1};
  for (int64_t key = 0; key < key_count_ && key_count_ <= kMaxUngroupedKeys; ++key) cuts.insert(key);
  const auto cut_at = [&](const std::vector<bool>& flags) {
    for (const Range& range : ranges_where(flags)) cuts.insert({range.begin, range.end});
  };
  for (const TapGrid& grid : diverged.grids) {
    if (grid.rows != key_count_) continue;
    cuts.insert(grid.segment_starts.begin(), grid.segment_starts.end());
    cut_at(grid.real_rows);
    for (const TapGrid::RankPiece& piece : grid.pieces) cut_at(piece.rows);
  }
  for (auto cut = cuts.begin(); std::next(cut) != cuts.end(); ++cut)
    groups_.push_back({*cut, *std::next(cut)});
}

std::vector<ReferenceAttention::Query> ReferenceAttention::queries_in(
    const std::vector<GridRow>& rows, const std::vector<bool>& columns) const {
  const int64_t per_row = std::ssize(columns) / channels_;
  std::vector<int64_t> heads;
  for (int64_t column = 0; column < std::ssize(columns); ++column) {
    if (columns[column] && (heads.empty() || heads.back() != column / channels_))
      heads.push_back(column / channels_);
  }
  const int64_t all = std::ssize(rows) * std::ssize(heads);
  std::vector<Query> queries;
  // The head count is usually a power of two, so an odd stride visits every head.
  for (int64_t n = 0; n < all; n += (all / kMaxQueries) | 1) {
    const GridRow& row = rows[n / heads.size()];
    const int64_t head = heads[n % heads.size()];
    queries.push_back(
        {first_query_ + (row.index * per_row) + head, row.actual().subspan(head * channels_, channels_)});
  }
  return queries;
}

std::span<const double> ReferenceAttention::at(const std::vector<double>& all, int64_t token,
                                               int64_t head) const {
  return std::span(all).subspan(((token * heads_) + head) * channels_, channels_);
}

double ReferenceAttention::score(const Query& query, const ReferenceAttention& owner, int64_t key) const {
  const double* query_vector = queries_.data() + (query.index * channels_);
  const double* other = owner.at(owner.keys_, key, query.index % heads_).data();
  return std::inner_product(query_vector, query_vector + channels_, other, 0.0) /
         std::sqrt(static_cast<double>(channels_));
}

void ReferenceAttention::attend(const Query& query, const ReferenceAttention& owner,
                                const KeyWeights& weights, double scale, SoftmaxAverage& average) const {
  for (int64_t key = 0; key < owner.key_count_; ++key) {
    if (weights[key] != 0)
      average.add(scale * score(query, owner, key), weights[key],
                  owner.at(owner.values_, key, query.index % heads_));
  }
  average.add(0, weights.back(), {});
}

std::vector<double> ReferenceAttention::result(const Query& query, const KeyWeights& weights,
                                               double scale) const {
  SoftmaxAverage average(channels_);
  attend(query, *this, weights, scale, average);
  return average.result();
}

double ReferenceAttention::residual(const std::vector<Query>& queries, const KeyWeights& weights,
                                    double scale) const {
  Residual residual;
  for (const Query& query : queries) residual.add(query.result, result(query, weights, scale));
  return residual.value();
}

// A result is the mean of the values, weighted by weight × share. So Σ weight × share × (value − result) = 0,
// which is linear in the weights. Σ weight × share fixes their common scale.
std::pair<std::vector<double>, std::vector<double>> ReferenceAttention::solve(
    const std::vector<Query>& queries) const {
  const size_t size = groups_.size();
  std::vector<std::vector<double>> normal(size, std::vector<double>(size));
  std::vector<double> total_shares(size);
  std::vector<double> largest_shares(size);
  const auto cost = static_cast<double>(queries.size() * size * size * channels_);
  for (size_t q = 0; q < queries.size(); q += static_cast<size_t>(cost / kSolvingBudget) | 1U) {
    const Query& query = queries[q];
    std::vector<double> shares(key_count_);
    for (int64_t key = 0; key < key_count_; ++key) shares[key] = score(query, *this, key);
    const double top = std::max(0.0, std::ranges::max(shares));
    shares.push_back(0);
    for (double& share : shares) share = std::exp(share - top);

    std::vector<std::vector<double>> terms(size, std::vector<double>(channels_));
    for (size_t group = 0; group < size; ++group) {
      const Range keys = groups_[group];
      double* term = terms[group].data();
      for (int64_t key = keys.begin; key < keys.end; ++key) {
        const double* value = at(values_, key, query.index % heads_).data();
        for (int64_t i = 0; i < channels_; ++i) term[i] += shares[key] * (value[i] - query.result[i]);
        total_shares[group] += shares[key];
        largest_shares[group] = std::max(largest_shares[group], shares[key]);
      }
      for (size_t other = 0; other <= group; ++other)
        normal[group][other] += std::inner_product(term, term + channels_, terms[other].data(), 0.0);
    }
  }
  return {solve_symmetric(std::move(normal), std::move(total_shares)), largest_shares};
}

std::optional<KeyWeights> ReferenceAttention::fit_weights(const std::vector<Query>& queries,
                                                          double limit) const {
  constexpr int kMaxRepeats = 16;
  // A key with a tiny share in every query has no measurable weight.
  constexpr double kMinShare = 1e-4;
  if (queries.empty()) return std::nullopt;
  const auto [solved, shares] = solve(queries);
  double top = 0;
  for (size_t group = 0; group + 1 < groups_.size(); ++group)
    top = std::max(top, shares[group] < kMinShare ? 0 : solved[group]);
  for (int repeats = 1; top > 0 && repeats <= kMaxRepeats; ++repeats) {
    KeyWeights weights = mask_;
    bool is_valid = true;
    for (size_t group = 0; group < solved.size(); ++group) {
      if (shares[group] < kMinShare) continue;
      const Range keys = groups_[group];
      const double weight = solved[group] * repeats / top;
      is_valid = is_valid && weight > -0.5;
      std::fill(weights.begin() + keys.begin, weights.begin() + keys.end, std::fabs(std::round(weight)));
    }
    if (is_valid && residual(queries, weights) <= limit) return weights;
  }
  return std::nullopt;
}

}  // namespace lockstep::explain
