// One thread's work on the stored rows: checking them, and scoring them exactly.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <vector>

#include "search/cpu/float_filter.hpp"
#include "search/cpu/kernels.hpp"
#include "search/cpu/selection.hpp"

namespace shardrun::search {

/// What the threads share during one batch.
template <class T>
struct Round {
  const Batch& batch;
  const CodedQueries& coded;
  /// Empty unless the rows have been rotated.
  const CodedQueries& rotated;
  /// Null where it would not pay, or not fit.
  const FloatFilter<T>* filter;
  Selection& selection;
};

template <class T>
class Scanner {
 public:
  /// Up to `kRowGrain` rows, with what has been found out about them.
  struct Piece {
    Range rows;
    std::span<const T> values;
    std::array<std::uint8_t, kRowGrain> allowed{};
    /// The squared lengths, where `needs_squares`.
    std::array<double, kRowGrain> squares{};
    bool has_squares = false;
  };

  Scanner(int number, const Problem& problem)
      : number_(number),
        problem_(problem),
        dims_(problem.dims()),
        piece_rows_(
            std::clamp<Index>(16 * kKiB / kBytes<T> / dims_ / 8 * 8, kRowsPerCoding, kRowGrain)) {}

  static constexpr Index kBytesPerQuery = sizeof(double) + 2 * sizeof(T);

  void begin(const Round<T>& round) {
    round_ = &round;
    scored_ = 0;
    if (round.filter == nullptr) return;
    kth_scores_.assign(round.batch.count, NAN);
    bound_thresholds_.resize(ceil_div(round.batch.count, kGroup));
  }

  /// The pairs that were scored in this batch.
  [[nodiscard]] Index scored() const { return scored_; }

  /// It lasts until the next reading.
  const Piece& read(Range rows, bool with_squares) {
    piece_.rows = rows;
    piece_.values = problem_.gallery.read(rows, scratch_);
    problem_.read_allowed(rows, piece_.allowed);
    piece_.has_squares = false;
    if (with_squares && needs_squares()) {
      kernels_.squares(piece_.values.data(), dims_, std::span(piece_.squares).first(rows.size()));
      accept_squares();
    }
    return piece_;
  }

  /// Refuses this row of the piece if it may match and is not acceptable.
  void check(Index i) const {
    if (piece_.allowed[i] == 0) return;
    problem_.check_rows(problem_.gallery, piece_.rows.begin + i,
                        piece_.values.subspan(i * dims_, dims_));
  }

  void scan(Range rows, Range queries) {
    for_pieces(rows, piece_rows_, [&](Range some) {
      read(some, false);
      for (Index query = queries.begin; query < queries.end; ++query) score_piece(query);
    });
  }

  /// Like `scan`, but only what passes the float filter is scored. `queries` start a group.
  void sift(Range rows, Range queries) {
    const FloatFilter<T>& filter = *round_->filter;
    for_pieces(rows, piece_rows_, [&](Range some) {
      filter.measure(read(some, false).values, sifted_);
      for (RowMask left = sifted_.unusual; left != 0; left &= left - 1)
        check(std::countr_zero(left));
      for_pieces(queries, kGroup, [&](Range group) {
        auto& bound_thresholds = bound_thresholds_[group.begin / kGroup];
        for (Index query = group.begin; query < group.end; ++query) {
          const double kth_score = round_->selection.kth_score(query);
          if (kth_score != std::exchange(kth_scores_[query], kth_score))
            filter.set_bound_threshold(query, kth_score, bound_thresholds);
        }
        const auto passed = filter.sift(sifted_, group.begin / kGroup, bound_thresholds);
        for (Index i = 0; i < group.size(); ++i) {
          if (passed[i] != 0) score_some(group.begin + i, passed[i]);
        }
      });
    });
  }

  double signed_score_of(Index query, Index row) {
    return signed_score_at(query, problem_.gallery.read({row, row + 1}, scratch_).data());
  }

  void score(Index query, Index row) {
    if (!round_->selection.admits(query, row)) return;
    offer({query, signed_score_of(query, row), row});
    ++scored_;
  }

 private:
  static constexpr Index kGroup = FloatFilter<T>::kGroup;

  /// A float32 row can be bad only through NaN or infinity, which other results show at no cost.
  [[nodiscard]] bool needs_squares() const {
    return problem_.metric == Metric::Cosine || sizeof(T) == sizeof(double);
  }

  void accept_squares() {
    for (Index i = 0; i < piece_.rows.size(); ++i) {
      if (!(piece_.squares[i] > 1e-130 && piece_.squares[i] < 1e130)) check(i);
    }
    piece_.has_squares = true;
  }

  void score_piece(Index query) {
    const Batch& batch = round_->batch;
    const Index count = piece_.rows.size();
    const bool takes_squares = !piece_.has_squares && needs_squares();
    std::array<double, kRowGrain> sums;
    kernels_.sums(problem_.metric, batch.query(query), piece_.values.data(), dims_,
                  std::span(sums).first(count), takes_squares ? piece_.squares.data() : nullptr);
    if (takes_squares) accept_squares();
    const double kth_score = round_->selection.kth_score(query);
    for (Index i = 0; i < count; ++i) {
      const double square = piece_.squares[i];
      if (surely_below(problem_.metric, sums[i], batch.squares[query], square, kth_score)) continue;
      if (!std::isfinite(sums[i])) check(i);
      if (piece_.allowed[i] == 0) continue;
      offer({query, signed_score_from_sums(problem_.metric, sums[i], batch.squares[query], square),
             piece_.rows.begin + i});
    }
    scored_ += count;
  }

  void score_some(Index query, RowMask rows) {
    if (Index{2} * std::popcount(rows) > piece_.rows.size()) return score_piece(query);
    for (; rows != 0; rows &= rows - 1) {
      const Index i = std::countr_zero(rows);
      if (piece_.allowed[i] == 0) continue;
      offer({query, signed_score_at(query, &piece_.values[i * dims_]), piece_.rows.begin + i});
      ++scored_;
    }
  }

  /// Spares most rows the root and the division. False if `sum` is not finite.
  static bool surely_below(Metric metric, double sum, double query_square, double row_square,
                           double kth_score) {
    constexpr double kSafe = 1 + 0x1p-40;
    if (metric == Metric::Dot) return sum < kth_score && sum >= -DBL_MAX;
    if (metric == Metric::L2)
      return sum > kth_score * kth_score * kSafe + DBL_MIN && sum <= DBL_MAX;
    return kth_score > 0 &&
           sum * std::abs(sum) * kSafe + DBL_MIN <
               kth_score * kth_score * (query_square * row_square) &&
           sum >= -DBL_MAX;
  }

  double signed_score_at(Index query, const T* values) const {
    double sum = 0;
    double square = 0;
    kernels_.sums(problem_.metric, round_->batch.query(query), values, dims_, {&sum, 1},
                  problem_.metric == Metric::Cosine ? &square : nullptr);
    return signed_score_from_sums(problem_.metric, sum, round_->batch.squares[query], square);
  }

  void offer(const Match& match) {
    if (match.signed_score >= round_->selection.kth_score(match.query))
      round_->selection.offer(number_, match);
  }

  int number_;
  const Problem& problem_;
  const Kernels<T>& kernels_ = best_kernels<T>();
  Index dims_;
  Index piece_rows_;

  std::vector<T> scratch_;
  Piece piece_{};
  SiftedRows<T> sifted_{};

  const Round<T>* round_ = nullptr;
  /// The K-th score that each query's bound threshold was made for.
  std::vector<double> kth_scores_;
  std::vector<typename FloatFilter<T>::Thresholds> bound_thresholds_;
  Index scored_ = 0;
};

}  // namespace shardrun::search
