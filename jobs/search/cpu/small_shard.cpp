#include "search/cpu/small_shard.hpp"

#include <atomic>

namespace shardrun::search {
namespace {

/// The key of the rows that are only padding.
constexpr float kNoKey = -FLT_MAX / 2;

}  // namespace

template <class T>
bool SmallShard<T>::suits(const Problem& problem, Range shard, const Batch& batch, Index memory,
                          int threads) {
  const Rules& rules = batch.rules;
  const bool has_rules = problem.allow || rules.listed_count > 0 || rules.lists_allowed ||
                         rules.labels != nullptr || rules.own_row != kNone;
  const Index values = shard.size() * (problem.dims() + 16);
  const Index bytes =
      16 * values + Index{4} * threads *
                        (kGemmColumns * problem.dims() +
                         (kGemmRows + 8) * (shard.size() + problem.dims() + kGemmColumns));
  return !has_rules && problem.keep && *problem.keep <= kGemmColumns / 2 && !shard.empty() &&
         batch.count >= 128 && (values <= 96 * kKiB || shard.size() <= 512) && bytes <= memory;
}

template <class T>
SmallShard<T>::SmallShard(const Problem& problem, Range shard)
    : problem_(problem),
      shard_(shard),
      dims_(problem.dims()),
      columns_(round_up(shard.size(), kGemmColumns)),
      rows_(shard.size() * dims_),
      centre_(dims_),
      across_((dims_ + 1) * columns_) {
  problem.gallery.copy_to(shard.begin * dims_, std::span(rows_));
  problem.check_rows<T>(problem.gallery, shard.begin, rows_);
  for (Index i = 0; i < shard.size(); ++i) {
    squares_.push_back(squared_length(&rows_[i * dims_], dims_));
    ids_.push_back(problem.id_of(shard.begin + i));
    for (Index d = 0; d < dims_ && problem.metric == Metric::L2; ++d)
      centre_[d] += rows_[i * dims_ + d] / static_cast<double>(shard.size());
  }
  const auto coordinate = [&](Index i, Index d) {
    return (rows_[i * dims_ + d] * gain_for(problem.metric, squares_[i]) - centre_[d]) * per_unit_;
  };
  const auto square_of = [&](Index i) {
    return ordered_sum(dims_, [&](Index d) { return coordinate(i, d) * coordinate(i, d); });
  };
  double longest = 0x1p-400;
  for (Index i = 0; i < shard.size(); ++i) longest = std::max(longest, square_of(i));
  per_unit_ = std::ldexp(1, -std::ilogb(std::sqrt(longest)) - 1);
  std::fill_n(&across_[dims_ * columns_], columns_, kNoKey);
  for (Index i = 0; i < shard.size(); ++i) {
    for (Index d = 0; d < dims_; ++d)
      across_[d * columns_ + i] = static_cast<float>(coordinate(i, d));
    across_[dims_ * columns_ + i] =
        problem.metric == Metric::L2 ? static_cast<float>(-square_of(i) / 2) : 0;
  }
  for (Index i = 0; i < round_up(shard.size(), kGemmRows); ++i) {
    for (Index d = 0; d <= dims_; ++d)
      down_.push_back(i < shard.size() ? across_[d * columns_ + i] : (d < dims_ ? 0 : kNoKey));
  }
}

template <class T>
float SmallShard<T>::place_query(const Batch& batch, Index query, float* p) const {
  const double* values = batch.query(query);
  const double square = batch.squares[query];
  // Only under l2 does a query's length change the order of the rows.
  const bool is_l2 = problem_.metric == Metric::L2;
  const double scale = is_l2 ? per_unit_ : gain_for(Metric::Cosine, square);
  float placed_square = 0;
#pragma omp simd reduction(+ : placed_square)
  for (Index d = 0; d < dims_; ++d) {
    p[d] = static_cast<float>((values[d] - centre_[d]) * scale);
    placed_square += p[d] * p[d];
  }
  p[dims_] = 1;
  // An exact score this small may have lost digits, and a key this large may overflow.
  if (!(placed_square < 0x1p80F) || (!is_l2 && square < 0x1p-800)) {
    std::fill_n(p, dims_, 0);
    return INFINITY;
  }
  // Two keys' errors, and the rounding of two exact scores, which may make them equal.
  const double reach = std::sqrt(placed_square) + 1;
  return static_cast<float>(2 * sum_slack(dims_) * reach * (1 + 0x1p-26 * reach));
}

template <class T>
Match SmallShard<T>::match_of(const Batch& batch, Index query, Index row) const {
  double sum = 0;
  kernels_.sums(problem_.metric, batch.query(query), &rows_[row * dims_], dims_, {&sum, 1},
                nullptr);
  return {query, signed_score_from_sums(problem_.metric, sum, batch.squares[query], squares_[row]),
          ids_[row]};
}

template <class T>
void SmallShard<T>::search_nearest(const Batch& batch, Range queries, std::span<Match> best) const {
  const Index depth = dims_ + 1;
  std::vector<float> p(depth);
  std::vector<float> columns(depth * kGemmColumns);
  std::array<float, kGemmColumns> margins{};
  Leaders leaders{};
  for_pieces(queries, kGemmColumns, [&](Range few) {
    for (Index i = 0; i < few.size(); ++i) {
      margins[i] = place_query(batch, few.begin + i, p.data());
      for (Index d = 0; d < depth; ++d) columns[d * kGemmColumns + i] = p[d];
    }
    kernels_.lead(down_.data(), std::ssize(down_) / depth, depth, columns.data(), leaders);
    for (Index i = 0; i < few.size(); ++i) {
      const Index query = few.begin + i;
      if (leaders.second[i] < leaders.best[i] - margins[i]) {
        best[query] = std::min(match_of(batch, query, leaders.row[i]),
                               Match{query, problem_.least_score, kNone});
      } else {
        search_some(batch, {query, query + 1}, best);
      }
    }
  });
}

template <class T>
Index SmallShard<T>::search_some(const Batch& batch, Range queries, std::span<Match> best) const {
  const Index keep = *problem_.keep;
  std::vector<float> p(kGemmRows * (dims_ + 1));
  std::vector<float> keys(kGemmRows * columns_);
  std::vector<std::int32_t> places(columns_);
  std::array<float, kGemmRows> margins{};
  Index scored = 0;
  for_pieces(queries, kGemmRows, [&](Range few) {
    for (Index i = 0; i < few.size(); ++i)
      margins[i] = place_query(batch, few.begin + i, &p[i * (dims_ + 1)]);
    kernels_.gemm(p.data(), few.size(), dims_ + 1, across_.data(), columns_, keys.data());
    for (Index i = 0; i < few.size(); ++i) {
      const Index query = few.begin + i;
      const Index count = kernels_.near_best(std::span(keys).subspan(i * columns_, columns_), keep,
                                             margins[i], places.data());
      const auto list = best.subspan(query * keep, keep);
      std::ranges::fill(list, Match{query, problem_.least_score, kNone});
      for (const Index row : std::span(places).first(count)) {
        if (row >= shard_.size()) break;
        Match match = match_of(batch, query, row);
        for (Match& other : list) {
          if (match < other) std::swap(match, other);
        }
      }
      scored += count;
    }
  });
  return scored;
}

template <class T>
std::optional<std::vector<Match>> SmallShard<T>::search(Context& context,
                                                        const Batch& batch) const {
  constexpr Index kTried = 4 * kGemmRows;
  std::vector<Match> best(batch.count * *problem_.keep);
  const Index scored = search_some(batch, {0, kTried}, best);
  if (scored > kTried * (2 * *problem_.keep + shard_.size() / 16 + kGemmColumns))
    return std::nullopt;
  const bool has_clear_bests = *problem_.keep == 1 && scored <= kTried + 2;
  const int threads = context.resources().threads;
  context.parallel({kTried, batch.count},
                   round_up(ceil_div(batch.count, Index{4} * threads), 3 * kGemmColumns), threads,
                   [&](Range queries, int /*worker*/) {
                     if (has_clear_bests) return search_nearest(batch, queries, best);
                     search_some(batch, queries, best);
                   });
  std::erase_if(best, [](const Match& match) { return match.row == kNone; });
  return best;
}

template class SmallShard<float>;
template class SmallShard<double>;

}  // namespace shardrun::search
