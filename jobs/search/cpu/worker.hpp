// One thread's share of a search: scanning, coding and screening blocks of rows.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "search/cpu/kernels.hpp"
#include "search/cpu/selection.hpp"
#include "search/frame.hpp"
#include "shardrun/buffer.hpp"

namespace shardrun::search {

/// Memory for coded rows.
class CodeStore {
 public:
  CodeStore() = default;
  CodeStore(Index rows, Index dims, int term_count, int strip_rows)
      : codes_(round_up(rows, kRowGrain) * coded_dims(dims)),
        terms_(round_up(rows, kRowGrain) * term_count),
        rows_{codes_.data(),    terms_.data(), round_up(rows, kRowGrain),
              coded_dims(dims), term_count,    strip_rows} {}

  static Index row_bytes(Index dims, int term_count) {
    return coded_dims(dims) + term_count * kBytes<float>;
  }
  [[nodiscard]] const CodedRows& rows() const { return rows_; }

 private:
  Buffer<std::uint8_t> codes_;
  Buffer<float> terms_;
  CodedRows rows_{};
};

/// What the workers share during one batch.
struct Round {
  const Batch& batch;
  const CodedQueries& coded;
  Selection& selection;
};

template <class T>
class alignas(64) Worker {
 public:
  /// `frame` is null for a plain scan. Beyond `fixed_bytes`, the worker uses `spare_bytes`.
  Worker(int number, const Problem& problem, const Frame<T>* frame, Index spare_bytes)
      : number_(number),
        problem_(problem),
        frame_(frame),
        dims_(problem.dims()),
        most_waiting_(std::max<Index>(spare_bytes / kBytes<Candidate>, Hits::kEnough)),
        scan_rows_(std::clamp<Index>(16 * kKiB / kBytes<T> / dims_, kRowsPerCoding, kRowGrain)) {}

  static Index fixed_bytes(const Problem& problem) {
    const Index dims = round_up(problem.dims(), kPartialSums);
    const Index scan = std::max(kRowsPerCoding * dims * kBytes<T>,
                                std::min(kRowGrain * dims * kBytes<T>, 16 * kKiB));
    if (problem.method == Method::Scan) return scan;
    return scan + (kRowsPerCoding + 1) * dims * kBytes<T> +
           kRowGrain * CodeStore::row_bytes(dims, kMostTerms) +
           4 * Hits::kEnough * kBytes<Candidate>;
  }
  static constexpr Index kBytesPerQuery = sizeof(double) + sizeof(float);

  void begin(const Round& round) {
    round_ = &round;
    rescored_ = 0;
    dense_streak_ = 0;
    blocks_to_scan_ = 0;
    bars_.assign(round.batch.count, NAN);
    cuts_.resize(round.batch.count);
  }

  /// Deals with one block for some of the queries. `coded` is null unless its codes are kept.
  void visit(Range rows, const CodedRows* coded, Range queries) {
    if (frame_ == nullptr || blocks_to_scan_-- > 0) return scan(rows, queries);
    const Index before = rescored_ + std::ssize(waiting_);
    for (Index query = queries.begin; query < queries.end; ++query) refresh(query);
    if (coded != nullptr) {
      screen(*coded, rows.begin, queries);
    } else {
      if (passing_.rows().rows == 0) {
        passing_ = CodeStore(kRowGrain, dims_, frame_->term_count(), kernels_.strip_rows());
      }
      for_pieces(rows, kRowGrain, [&](Range piece) {
        code(piece, passing_.rows());
        screen(passing_.rows(), piece.begin, queries);
      });
    }
    // Where the screen lets much through, a scan is faster; try the screen again ever more rarely.
    const Index passed = rescored_ + std::ssize(waiting_) - before;
    dense_streak_ = 3 * passed > rows.size() * queries.size() ? std::min(dense_streak_ + 1, 7) : 0;
    blocks_to_scan_ = (1 << dense_streak_) / 2 - 1;
  }

  /// Starts the bars at the worst of K promising rows. From nothing, the first few thousand rows
  /// would give as many hits as the next million.
  void pilot(const CodedRows& coded, Index first_row, Range queries) {
    const Index places = Index{kTileStrips} * coded.strip_rows;
    // Under --self, one of them may be the query's own row.
    const Index needed = *problem_.keep + (round_->batch.own_row ? 1 : 0);
    if (2 * needed > places + kTileStrips) return;
    std::array<Hit, kLongestRun * kRowGrain> nominees;
    for_pieces(queries, kLongestRun, [&](Range some) {
      kernels_.nominate(coded, round_->coded, some, nominees);
      for (Index query = some.begin; query < some.end; ++query) {
        const auto own = std::span(nominees).subspan((query - some.begin) * places, places);
        std::nth_element(own.begin(), own.begin() + needed - 1, own.end(),
                         [](const Hit& a, const Hit& b) { return a.bound > b.bound; });
        if (own[needed - 1].bound < -FLT_MAX / 2) continue;  // Too few rows may match.
        double bar = INFINITY;
        for (const Hit& hit : own.first(needed))
          bar = std::min(bar, merit_of(query, first_row + hit.row));
        round_->selection.raise_bar(query, bar);
      }
    });
  }

  /// Scores the candidates that still reach their cuts. Returns the pairs scored in this batch.
  Index finish() {
    drop_outdone();
    rescore(waiting_);
    return rescored_;
  }

  /// Checks and codes `rows` into `coded`.
  void code(Range rows, const CodedRows& coded) {
    const auto exclude = [&](Index slot) {
      RowCoder<T>::write_fixed_terms(*frame_, -INFINITY, coded.terms_of(slot), coded.strip_rows);
    };
    coordinates_.resize((kRowsPerCoding + 1) * round_up(dims_, kPartialSums));
    for_pieces(rows, kRowsPerCoding, [&](Range piece) {
      const auto values = problem_.gallery.read(piece, scratch_);
      problem_.read_allowed(piece, allowed_);
      if (needs_squares()) {
        kernels_.squares(values.data(), dims_, std::span(squares_).first(piece.size()));
        check_squares(piece, values);
      }
      kernels_.code(*frame_, values.data(), std::span(squares_).first(piece.size()), coded,
                    piece.begin - rows.begin, coordinates_.data());
      for (Index i = 0; i < piece.size(); ++i) {
        const Index slot = piece.begin - rows.begin + i;
        if (coded.terms_of(slot)[kError * coded.strip_rows] == INFINITY) check(piece, values, i);
        if (allowed_[i] == 0) exclude(slot);
      }
    });
    for (Index slot = rows.size(); slot < coded.rows; ++slot) exclude(slot);
  }

 private:
  struct Candidate {
    Index row;
    std::int32_t query;
    float bound;
  };

  void check(Range rows, std::span<const T> values, Index i) const {
    problem_.check_rows(problem_.gallery, rows.begin + i, values.subspan(i * dims_, dims_));
  }

  /// A float32 row can be bad only through NaN or infinity, which other results show at no cost.
  [[nodiscard]] bool needs_squares() const {
    return problem_.metric == Metric::Cosine || sizeof(T) == sizeof(double);
  }

  void check_squares(Range rows, std::span<const T> values) const {
    for (Index i = 0; i < rows.size(); ++i) {
      if (!(squares_[i] > 1e-130 && squares_[i] < 1e130)) check(rows, values, i);
    }
  }

  void scan(Range rows, Range queries) {
    const Batch& batch = round_->batch;
    std::array<double, kRowGrain> sums{};
    for_pieces(rows, scan_rows_, [&](Range piece) {
      const auto values = problem_.gallery.read(piece, scratch_);
      problem_.read_allowed(piece, allowed_);
      for (Index query = queries.begin; query < queries.end; ++query) {
        const bool takes_squares = query == queries.begin && needs_squares();
        kernels_.sums(problem_.metric, batch.query(query), values.data(), dims_,
                      std::span(sums).first(piece.size()),
                      takes_squares ? squares_.data() : nullptr);
        if (takes_squares) check_squares(piece, values);
        const double bar = round_->selection.bar(query);
        for (Index i = 0; i < piece.size(); ++i) {
          if (surely_below(problem_.metric, sums[i], batch.squares[query], squares_[i], bar))
            continue;
          if (!std::isfinite(sums[i])) check(piece, values, i);
          if (allowed_[i] == 0) continue;
          offer({query,
                 merit_from_sums(problem_.metric, sums[i], batch.squares[query], squares_[i]),
                 piece.begin + i});
        }
      }
    });
    rescored_ += rows.size() * queries.size();
  }

  /// Spares most rows the root and the division. False if `sum` is not finite.
  static bool surely_below(Metric metric, double sum, double query_square, double row_square,
                           double bar) {
    constexpr double kSafe = 1 + 0x1p-40;
    if (metric == Metric::Dot) return sum < bar && sum >= -DBL_MAX;
    if (metric == Metric::L2) return sum > bar * bar * kSafe + DBL_MIN && sum <= DBL_MAX;
    return bar > 0 &&
           sum * std::abs(sum) * kSafe + DBL_MIN < bar * bar * (query_square * row_square) &&
           sum >= -DBL_MAX;
  }

  double merit_of(Index query, Index row) {
    const T* values = problem_.gallery.read({row, row + 1}, scratch_).data();
    double sum = 0;
    double square = 0;
    kernels_.sums(problem_.metric, round_->batch.query(query), values, dims_, {&sum, 1},
                  problem_.metric == Metric::Cosine ? &square : nullptr);
    return merit_from_sums(problem_.metric, sum, round_->batch.squares[query], square);
  }

  void offer(const Match& match) {
    if (match.merit >= round_->selection.bar(match.query)) round_->selection.offer(number_, match);
  }

  void refresh(Index query) {
    const double bar = round_->selection.bar(query);
    if (bar == bars_[query]) return;
    bars_[query] = bar;
    cuts_[query] = round_->coded.bounds[query].cut(bar);
  }

  void screen(const CodedRows& coded, Index first_row, Range queries) {
    for (Index tile = 0; tile * kTileStrips * coded.strip_rows < coded.rows; ++tile) {
      for (Range left = queries; !left.empty();) {
        left.begin = kernels_.screen(coded, tile, round_->coded, left, cuts_.data(), hits_);
        if (hits_.count > 0) sort_hits(coded, first_row);
      }
    }
  }

  /// A hit that probably is a match is scored now, to raise the bar. One that passed only by the
  /// bound's margin waits, as the bar will most likely outgrow it.
  void sort_hits(const CodedRows& coded, Index first_row) {
    for (const Hit& hit : std::span(hits_.items).first(hits_.count)) {
      const float* terms = coded.terms_of(hit.row);
      const float* weights = round_->coded.bounds[hit.query].weights;
      const float margin = weights[kError] * terms[kError * coded.strip_rows] +
                           weights[kLength] * terms[kLength * coded.strip_rows];
      const bool can_wait = problem_.keep && hit.bound - margin < cuts_[hit.query];
      (can_wait ? waiting_ : urgent_).push_back({first_row + hit.row, hit.query, hit.bound});
    }
    rescore(urgent_);
    if (waiting_.size() < most_waiting_) return;
    drop_outdone();
    if (waiting_.size() > most_waiting_ * 3 / 4) rescore(waiting_);
  }

  void drop_outdone() {
    std::erase_if(waiting_, [&](const Candidate& candidate) {
      refresh(candidate.query);
      return candidate.bound < cuts_[candidate.query];
    });
  }

  void rescore(std::vector<Candidate>& candidates) {
    constexpr Index kAhead = 2;
    for (Index at = -kAhead; at < std::ssize(candidates); ++at) {
      if (fetches_ahead_ && at + kAhead < std::ssize(candidates))
        problem_.gallery.prefetch(candidates[at + kAhead].row);
      if (at < 0 || candidates[at].bound < cuts_[candidates[at].query]) continue;
      const auto [row, query, bound] = candidates[at];
      offer({query, merit_of(query, row), row});
      refresh(query);
      ++rescored_;
    }
    candidates.clear();
  }

  int number_;
  const Problem& problem_;
  const Frame<T>* frame_;
  const Kernels<T>& kernels_ = best_kernels<T>();
  Index dims_;
  std::size_t most_waiting_;
  Index scan_rows_;
  /// A small gallery is in the cache anyway.
  bool fetches_ahead_ = problem_.gallery.size() > kMiB;

  std::vector<T> scratch_;
  std::vector<T> coordinates_;
  std::array<double, kRowGrain> squares_{};
  std::array<std::uint8_t, kRowGrain> allowed_{};
  CodeStore passing_;

  const Round* round_ = nullptr;
  /// The bar that each query's cut was made for.
  std::vector<double> bars_;
  std::vector<float> cuts_;
  Hits hits_{};
  std::vector<Candidate> urgent_;
  std::vector<Candidate> waiting_;
  Index rescored_ = 0;
  int dense_streak_ = 0;
  Index blocks_to_scan_ = 0;
};

}  // namespace shardrun::search
