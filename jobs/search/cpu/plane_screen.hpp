// One thread's use of the bit planes. It takes the coarsest level that lets few enough pairs
// through.
//
// A level's hits are counted before any is scored, so a level that fails on a block costs only its
// own short pass. It is then tried again ever more rarely.
#pragma once

#include "search/cpu/candidates.hpp"

namespace shardrun::search {

/// What the threads share of the planes during one batch.
struct PlaneRound {
  const Planes* planes = nullptr;
  std::array<PlaneLayout, kPlaneBits.size()> layouts{};
  PlaneQueries queries;
};

template <class T>
class PlaneScreen {
 public:
  PlaneScreen(const Problem& problem, Index spare_bytes)
      : dims_(static_cast<double>(problem.dims())), candidates_(problem, spare_bytes) {}

  void begin(const Selection& selection, const PlaneRound& round) {
    round_ = &round;
    candidates_.begin(selection, round.queries.bounds);
    levels_ = {};
    screened_rows_ = 0;
  }

  /// Deals with one block for all queries, or else returns false. `has_codes` says whether the
  /// block has int8 codes to fall back on, or would be scanned.
  bool screen(Scanner<T>& scanner, Range rows, bool has_codes) {
    const Planes* planes = round_->planes;
    if (planes == nullptr || rows.begin < planes->rows.begin || rows.end > planes->rows.end ||
        rows.size() % kPlaneRows != 0)
      return false;
    for (std::size_t level = 0; level < levels_.size(); ++level) {
      Level& state = levels_[level];
      if (state.pause-- > 0) continue;
      if (!screen_at(level, rows, most_hits(level, rows.size(), has_codes))) {
        state.failures = std::min(state.failures + 1, 6);
        state.pause = (1 << state.failures) / 2 - 1;
        continue;
      }
      state = {};
      screened_rows_ += rows.size();
      candidates_.score_urgent(scanner);
      return true;
    }
    return false;
  }

  [[nodiscard]] Index waiting() const { return candidates_.waiting(); }

  /// Returns the rows that it has dealt with in this batch.
  Index finish(Scanner<T>& scanner) {
    candidates_.score_rest(scanner);
    return screened_rows_;
  }

 private:
  struct Level {
    int failures = 0;
    Index pause = 0;
  };

  /// The count of hits whose scoring would use up the time that this level saves over the next. The
  /// times are rough nanoseconds.
  [[nodiscard]] Index most_hits(std::size_t level, Index rows, bool has_codes) const {
    constexpr double kByte = 0.04;
    const auto queries = static_cast<double>(round_->queries.bounds.size());
    const auto time_at = [&](std::size_t of) {
      return std::max(kByte * static_cast<double>(round_->layouts[of].tile_bytes()) / kPlaneRows,
                      queries * (0.3 + 0.004 * kPlaneBits[of] * dims_));
    };
    double next =
        has_codes ? kByte * (dims_ + 16) : std::max(kByte * kBytes<T>, 0.02 * queries) * dims_;
    if (level + 1 < levels_.size()) next = std::min(next, time_at(level + 1));
    return static_cast<Index>(
        std::floor((next - time_at(level)) * static_cast<double>(rows) / (40 + 0.3 * dims_)));
  }

  bool screen_at(std::size_t level, Range rows, Index most) {
    if (most < 0) return false;
    const PlaneLayout& layout = round_->layouts[level];
    const std::byte* tiles = round_->planes->tiles(level, rows);
    candidates_.refresh({0, std::ssize(round_->queries.bounds)});
    hits_.resize(most + kPlaneRows);
    const Index count =
        kernels_.screen_planes(layout, tiles, rows.size() / kPlaneRows, round_->queries,
                               candidates_.bound_thresholds(), hits_);
    if (count > most) return false;
    for (const Hit& hit : std::span(hits_).first(count)) {
      const std::byte* tile = tiles + hit.row / kPlaneRows * layout.tile_bytes();
      candidates_.add(
          hit, rows.begin + hit.row,
          reinterpret_cast<const float*>(tile + layout.code_bytes()) + hit.row % kPlaneRows,
          kPlaneRows, layout.term_count);
    }
    return true;
  }

  const Kernels<T>& kernels_ = best_kernels<T>();
  double dims_;
  Candidates<T> candidates_;
  const PlaneRound* round_ = nullptr;
  std::array<Level, kPlaneBits.size()> levels_{};
  std::vector<Hit> hits_;
  Index screened_rows_ = 0;
};

}  // namespace shardrun::search
