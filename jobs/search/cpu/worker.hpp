// One thread's share of a search: coding and screening blocks of rows, or else scanning them.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "search/cpu/plane_screen.hpp"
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
        coded_(problem, spare_bytes),
        rotated_(problem, spare_bytes),
        planes_(problem, spare_bytes) {}

  static Index fixed_bytes(const Problem& problem) {
    const Index dims = round_up(problem.dims(), kPartialSums);
    const Index scan = std::max(kRowsPerCoding * dims * kBytes<T>,
                                std::min(kRowGrain * dims * kBytes<T>, 16 * kKiB));
    if (problem.method == Method::Scan) return scan;
    return scan + (kRowsPerCoding + 1) * dims * kBytes<T> +
           kRowGrain * CodeStore::row_bytes(dims, kMostTerms) +
           4 * Hits::kEnough * Candidates<T>::kBytesEach;
  }
  static constexpr Index kBytesPerQuery =
      Candidates<T>::kBytesPerQuery + Scanner<T>::kBytesPerQuery;

  void begin(const Round<T>& round, const PlaneRound& planes) {
    round_ = &round;
    scanner_.begin(round);
    coded_.begin(round.selection, round.coded.bounds);
    rotated_.begin(round.selection, round.rotated.bounds);
    planes_.begin(round.selection, planes);
    dense_streak_ = 0;
    detour_blocks_ = 0;
  }

  /// Deals with one block for some of the queries. `coded` and `rotated` are null unless it has
  /// such codes.
  void visit(Range rows, const CodedRows* coded, const CodedRows* rotated, Range queries) {
    if (queries.size() == round_->batch.count && planes_.screen(scanner_, rows, coded != nullptr))
      return;
    const auto [usual, detour] =
        rotated != nullptr ? std::pair(Way::Rotated, Way::Screen) : ways(coded != nullptr, queries);
    const bool is_detour = detour_blocks_-- > 0;
    const Way way = is_detour ? detour : usual;
    const Index before = passed_so_far();
    if (way == Way::Scan) return scanner_.scan(rows, queries);
    if (way == Way::Rotated) {
      screen(*rotated, round_->rotated, rotated_, rows.begin, queries);
    } else {
      way == Way::Sift ? scanner_.sift(rows, queries) : screen_block(rows, coded, queries);
    }

    // If the usual way lets many pairs through, later blocks take the detour. The longer that
    // lasts, the more rarely the usual way is tried again.
    const Index passed = passed_so_far() - before;
    const Index pairs = rows.size() * queries.size();
    if (is_detour) {
      if (way == Way::Screen && 3 * passed > pairs) detour_blocks_ = 0;
      return;
    }
    const Index one_in = usual == Way::Rotated ? 40 : (detour == Way::Scan ? 3 : 10);
    dense_streak_ = one_in * passed > pairs ? std::min(dense_streak_ + 1, 7) : 0;
    detour_blocks_ = (1 << dense_streak_) / 2 - 1;
  }

  /// Starts each query's K-th score at the worst score of K promising rows. Without that, the first
  /// few thousand rows would give as many hits as the next million. It takes up to `kLongestRun`
  /// queries.
  void seed(const CodedRows& coded, Index first_row, Range queries) {
    const Index places = Index{kTileStrips} * coded.strip_rows;
    // Under --self, one of them may be the query's own row.
    const Index needed = *problem_.keep + (round_->batch.rules.own_row != kNone ? 1 : 0);
    if (2 * needed > places + kTileStrips) return;
    std::array<Hit, kLongestRun * kRowGrain> nominees;
    kernels_.nominate(coded, round_->coded, queries, nominees);
    for (Index query = queries.begin; query < queries.end; ++query) {
      const auto own = std::span(nominees).subspan((query - queries.begin) * places, places);
      std::nth_element(own.begin(), own.begin() + needed - 1, own.end(),
                       [](const Hit& a, const Hit& b) { return a.bound > b.bound; });
      if (own[needed - 1].bound < -FLT_MAX / 2) continue;  // Too few rows may match.
      const auto is_allowed = [&](const Hit& hit) {
        return round_->batch.rules.allows(query, problem_.first_row + first_row + hit.row);
      };
      if (!std::ranges::all_of(own.first(needed), is_allowed)) continue;
      double kth_score = INFINITY;
      for (const Hit& hit : own.first(needed))
        kth_score = std::min(kth_score, scanner_.signed_score_of(query, first_row + hit.row));
      round_->selection.raise_kth_score(query, kth_score);
    }
  }

  /// For one batch.
  struct Counts {
    Index scored_pairs;
    Index rows_by_planes;
  };

  [[nodiscard]] bool has_candidates() const {
    return coded_.waiting() + rotated_.waiting() + planes_.waiting() > 0;
  }

  /// Scores the candidates that still reach their bound thresholds.
  Counts finish() {
    coded_.score_rest(scanner_);
    rotated_.score_rest(scanner_);
    const Index rows = planes_.finish(scanner_);
    return {scanner_.scored(), rows};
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
  enum class Way : std::uint8_t { Scan, Sift, Screen, Rotated };

  [[nodiscard]] Index passed_so_far() const {
    return scanner_.scored() + coded_.waiting() + rotated_.waiting();
  }

  /// The quickest way while few pairs pass, and the way to take while many do.
  [[nodiscard]] std::pair<Way, Way> ways(bool has_codes, Range queries) const {
    // Coding a row costs about as much as sifting it for so many queries.
    constexpr Index kMostSifted = 2 * FloatFilter<T>::kGroup;
    const Way plain = round_->filter != nullptr ? Way::Sift : Way::Scan;
    if (quantiser_ == nullptr) return {plain, Way::Scan};
    if (!has_codes && round_->batch.count == 1) return {Way::Scan, Way::Scan};
    // The screen is centred, so it stays selective where an offset blunts the float filter.
    if (plain == Way::Sift && !has_codes && queries.size() <= kMostSifted)
      return {plain, Way::Screen};
    return {Way::Screen, plain};
  }

  void screen_block(Range rows, const CodedRows* coded, Range queries) {
    if (coded != nullptr) return screen(*coded, round_->coded, coded_, rows.begin, queries);
    if (passing_.rows().rows == 0)
      passing_ = CodeStore(kRowGrain, dims_, quantiser_->term_count(), kernels_.strip_rows());
    for_pieces(rows, kRowGrain, [&](Range piece) {
      code(piece, passing_.rows());
      screen(passing_.rows(), round_->coded, coded_, piece.begin, queries);
    });
  }

  void screen(const CodedRows& coded, const CodedQueries& coded_queries, Candidates<T>& candidates,
              Index first_row, Range queries) {
    candidates.refresh(queries);
    for (Index tile = 0; tile * kTileStrips * coded.strip_rows < coded.rows; ++tile) {
      for (Range left = queries; !left.empty();) {
        left.begin =
            kernels_.screen(coded, tile, coded_queries, left, candidates.bound_thresholds(), hits_);
        if (hits_.count == 0) continue;
        for (const Hit& hit : std::span(hits_.items).first(hits_.count))
          candidates.add(hit, first_row + hit.row, coded.terms_of(hit.row), coded.strip_rows,
                         coded.term_count);
        candidates.score_urgent(scanner_);
      }
    }
  }

  Scanner<T> scanner_;
  const Problem& problem_;
  const Quantiser<T>* quantiser_;
  const Kernels<T>& kernels_ = best_kernels<T>();
  Index dims_;
  Candidates<T> coded_;
  Candidates<T> rotated_;
  PlaneScreen<T> planes_;

  std::vector<T> coordinates_;
  CodeStore passing_;
  const Round<T>* round_ = nullptr;
  Hits hits_{};

  int dense_streak_ = 0;
  Index detour_blocks_ = 0;
};

}  // namespace shardrun::search
