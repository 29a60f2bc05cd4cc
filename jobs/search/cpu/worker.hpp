// One thread's share of a search: coding and screening blocks of rows, or else scanning them.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "search/cpu/scanner.hpp"
#include "search/quantiser.hpp"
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

template <class T>
class alignas(64) Worker {
 public:
  /// `quantiser` is null for a plain scan. Beyond `fixed_bytes`, the worker uses `spare_bytes`.
  Worker(int number, const Problem& problem, const Quantiser<T>* quantiser, Index spare_bytes)
      : scanner_(number, problem),
        problem_(problem),
        quantiser_(quantiser),
        dims_(problem.dims()),
        most_waiting_(std::max<Index>(spare_bytes / kBytes<Candidate>, Hits::kEnough)) {}

  static Index fixed_bytes(const Problem& problem) {
    const Index dims = round_up(problem.dims(), kPartialSums);
    const Index scan = std::max(kRowsPerCoding * dims * kBytes<T>,
                                std::min(kRowGrain * dims * kBytes<T>, 16 * kKiB));
    if (problem.method == Method::Scan) return scan;
    return scan + (kRowsPerCoding + 1) * dims * kBytes<T> +
           kRowGrain * CodeStore::row_bytes(dims, kMostTerms) +
           4 * Hits::kEnough * kBytes<Candidate>;
  }
  static constexpr Index kBytesPerQuery =
      sizeof(double) + sizeof(float) + Scanner<T>::kBytesPerQuery;

  void begin(const Round<T>& round) {
    round_ = &round;
    scanner_.begin(round);
    // A search that was cancelled may have left some.
    urgent_.clear();
    waiting_.clear();
    dense_streak_ = 0;
    detour_blocks_ = 0;
    kth_scores_.assign(round.batch.count, NAN);
    bound_thresholds_.resize(round.batch.count);
  }

  /// Deals with one block for some of the queries. `coded` is null unless its codes are kept.
  void visit(Range rows, const CodedRows* coded, Range queries) {
    const auto [usual, detour] = ways(coded != nullptr, queries);
    const bool is_detour = detour_blocks_-- > 0;
    const Way way = is_detour ? detour : usual;
    const Index before = scanner_.scored() + std::ssize(waiting_);
    if (way == Way::Scan) return scanner_.scan(rows, queries);
    way == Way::Sift ? scanner_.sift(rows, queries) : screen_block(rows, coded, queries);

    // While the usual way lets much through, it is tried again ever more rarely.
    const Index passed = scanner_.scored() + std::ssize(waiting_) - before;
    const Index pairs = rows.size() * queries.size();
    if (is_detour) {
      if (way == Way::Screen && 3 * passed > pairs) detour_blocks_ = 0;
      return;
    }
    const Index one_in = detour == Way::Scan ? 3 : 10;
    dense_streak_ = one_in * passed > pairs ? std::min(dense_streak_ + 1, 7) : 0;
    detour_blocks_ = (1 << dense_streak_) / 2 - 1;
  }

  /// Starts the K-th scores at the worst of K promising rows. From nothing, the first few thousand
  /// rows would give as many hits as the next million. It takes up to `kLongestRun` queries.
  void seed(const CodedRows& coded, Index first_row, Range queries) {
    const Index places = Index{kTileStrips} * coded.strip_rows;
    // Under --self, one of them may be the query's own row.
    const Index needed = *problem_.keep + (round_->batch.own_row ? 1 : 0);
    if (2 * needed > places + kTileStrips) return;
    std::array<Hit, kLongestRun * kRowGrain> nominees;
    kernels_.nominate(coded, round_->coded, queries, nominees);
    for (Index query = queries.begin; query < queries.end; ++query) {
      const auto own = std::span(nominees).subspan((query - queries.begin) * places, places);
      std::nth_element(own.begin(), own.begin() + needed - 1, own.end(),
                       [](const Hit& a, const Hit& b) { return a.bound > b.bound; });
      if (own[needed - 1].bound < -FLT_MAX / 2) continue;  // Too few rows may match.
      double kth_score = INFINITY;
      for (const Hit& hit : own.first(needed))
        kth_score = std::min(kth_score, scanner_.signed_score_of(query, first_row + hit.row));
      round_->selection.raise_kth_score(query, kth_score);
    }
  }

  /// Scores the candidates that still reach their bound thresholds. Returns the pairs scored in
  /// this batch.
  Index finish() {
    drop_outdone();
    rescore(waiting_);
    return scanner_.scored();
  }

  /// Checks and codes `rows` into `coded`.
  void code(Range rows, const CodedRows& coded) {
    const auto exclude = [&](Index slot) {
      RowCoder<T>::write_fixed_terms(*quantiser_, -INFINITY, coded.terms_of(slot),
                                     coded.strip_rows);
    };
    coordinates_.resize((kRowsPerCoding + 1) * round_up(dims_, kPartialSums));
    for_pieces(rows, kRowsPerCoding, [&](Range piece) {
      const auto& read = scanner_.read(piece, true);
      kernels_.code(*quantiser_, read.values.data(), std::span(read.squares).first(piece.size()),
                    coded, piece.begin - rows.begin, coordinates_.data());
      for (Index i = 0; i < piece.size(); ++i) {
        const Index slot = piece.begin - rows.begin + i;
        if (coded.terms_of(slot)[kError * coded.strip_rows] == INFINITY) scanner_.check(i);
        if (read.allowed[i] == 0) exclude(slot);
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

  enum class Way : std::uint8_t { Scan, Sift, Screen };

  /// The quickest way while few pairs pass, and the way to take while many do.
  [[nodiscard]] std::pair<Way, Way> ways(bool has_codes, Range queries) const {
    // Coding a row costs about as much as sifting it for so many queries.
    constexpr Index kMostSifted = 2 * FloatFilter<T>::kGroup;
    const Way plain = round_->filter != nullptr ? Way::Sift : Way::Scan;
    if (quantiser_ == nullptr) return {plain, Way::Scan};
    // The screen is centred, so it stays selective where an offset blunts the float filter.
    if (plain == Way::Sift && !has_codes && queries.size() <= kMostSifted)
      return {plain, Way::Screen};
    return {Way::Screen, plain};
  }

  void screen_block(Range rows, const CodedRows* coded, Range queries) {
    for (Index query = queries.begin; query < queries.end; ++query) refresh(query);
    if (coded != nullptr) return screen(*coded, rows.begin, queries);
    if (passing_.rows().rows == 0)
      passing_ = CodeStore(kRowGrain, dims_, quantiser_->term_count(), kernels_.strip_rows());
    for_pieces(rows, kRowGrain, [&](Range piece) {
      code(piece, passing_.rows());
      screen(passing_.rows(), piece.begin, queries);
    });
  }

  void refresh(Index query) {
    const double kth_score = round_->selection.kth_score(query);
    if (kth_score == kth_scores_[query]) return;
    kth_scores_[query] = kth_score;
    bound_thresholds_[query] = round_->coded.bounds[query].bound_threshold(kth_score);
  }

  void screen(const CodedRows& coded, Index first_row, Range queries) {
    for (Index tile = 0; tile * kTileStrips * coded.strip_rows < coded.rows; ++tile) {
      for (Range left = queries; !left.empty();) {
        left.begin =
            kernels_.screen(coded, tile, round_->coded, left, bound_thresholds_.data(), hits_);
        if (hits_.count > 0) sort_hits(coded, first_row);
      }
    }
  }

  /// A hit that probably is a match is scored now, to raise the K-th score. One that passed only by
  /// the bound's margin waits, as the K-th score will most likely outgrow it.
  void sort_hits(const CodedRows& coded, Index first_row) {
    for (const Hit& hit : std::span(hits_.items).first(hits_.count)) {
      const float* terms = coded.terms_of(hit.row);
      const float* weights = round_->coded.bounds[hit.query].weights;
      const float margin = weights[kError] * terms[kError * coded.strip_rows] +
                           weights[kLength] * terms[kLength * coded.strip_rows];
      const bool can_wait = problem_.keep && hit.bound - margin < bound_thresholds_[hit.query];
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
      return candidate.bound < bound_thresholds_[candidate.query];
    });
  }

  void rescore(std::vector<Candidate>& candidates) {
    constexpr Index kAhead = 2;
    for (Index at = -kAhead; at < std::ssize(candidates); ++at) {
      if (fetches_ahead_ && at + kAhead < std::ssize(candidates))
        problem_.gallery.prefetch(candidates[at + kAhead].row);
      if (at < 0 || candidates[at].bound < bound_thresholds_[candidates[at].query]) continue;
      const auto [row, query, bound] = candidates[at];
      scanner_.score(query, row);
      refresh(query);
    }
    candidates.clear();
  }

  Scanner<T> scanner_;
  const Problem& problem_;
  const Quantiser<T>* quantiser_;
  const Kernels<T>& kernels_ = best_kernels<T>();
  Index dims_;
  std::size_t most_waiting_;

  /// A small gallery is in the cache anyway.
  bool fetches_ahead_ = problem_.gallery.size() > kMiB;

  std::vector<T> coordinates_;

  CodeStore passing_;

  const Round<T>* round_ = nullptr;
  /// The K-th score that each query's bound threshold was made for.
  std::vector<double> kth_scores_;
  std::vector<float> bound_thresholds_;
  Hits hits_{};
  std::vector<Candidate> urgent_;
  std::vector<Candidate> waiting_;

  int dense_streak_ = 0;
  Index detour_blocks_ = 0;
};

}  // namespace shardrun::search
