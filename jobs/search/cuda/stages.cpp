#include "search/cuda/stages.hpp"

#include <algorithm>
#include <cmath>

namespace shardrun::search {
namespace {

/// With up to this many queries, a stage's launches cost more than its candidates.
constexpr Index kFewQueries = 16;
/// Candidates for each row that enters a list: the bound lets about 2.5 through, and chance more.
constexpr double kCandidatesEach = 6;
constexpr double kLeastRowsInGroup = 8;

Stage stage_of(Index rows, int first_phase, int phase_count) {
  const Index tiles = ceil_div(rows, kTileRows);
  const Index last = std::clamp<Index>(tiles % kPhases - first_phase, 0, phase_count);
  return {.first_phase = static_cast<unsigned>(first_phase),
          .phase_count = static_cast<unsigned>(phase_count),
          .end = static_cast<unsigned>(tiles / kPhases * phase_count + last)};
}

}  // namespace

StagePlanner::StagePlanner(Index queries, Index keep, Index capacity, double candidate_cost)
    : keep_(keep),
      capacity_(capacity),
      candidate_cost_(candidate_cost),
      steps_(queries <= kFewQueries ? 1 : 2) {
  // With 2K groups, the K-th best of the groups' winners ranks about 1.4 × K in the whole sample.
  const Index groups = std::max(round_up(2 * keep + 8, 8), Index{queries <= kFewQueries ? 64 : 0});
  if (keep > 0 && groups <= capacity) seed_groups_ = static_cast<int>(groups);
}

std::deque<Stage> StagePlanner::plan(Index rows) {
  if (keep_ == 0) return {stage_of(rows, 0, kPhases)};
  const auto keep = static_cast<double>(keep_);
  const auto capacity = static_cast<double>(capacity_);
  const double phase_rows = static_cast<double>(rows) / kPhases;
  // This balances the seed's rows against the later stages' candidates.
  const double best = std::pow((rows_seen_ + static_cast<double>(rows)) / (keep * candidate_cost_),
                               1.0 / (steps_ + 1));
  const double growth = std::max(
      std::min({best, std::pow(kPhases, 1.0 / steps_), capacity / (kCandidatesEach * keep)}), 2.0);

  std::deque<Stage> stages;
  double sample = 0;
  if (rows_seen_ == 0 && seed_groups_ > 0) {
    const double phases = std::max(std::round(kPhases / std::pow(growth, steps_)),
                                   std::ceil(kLeastRowsInGroup * seed_groups_ / phase_rows));
    if (phases <= kPhases / 2.0) {
      stages.push_back(stage_of(rows, 0, static_cast<int>(phases)));
      stages.back().seed_groups = seed_groups_;
      sample = phases * phase_rows;
    }
  }
  for (int phase = 0; phase < kPhases;) {
    sample = std::max(sample, rows_seen_);
    const bool has_score = sample >= keep;
    const double wanted = (has_score ? sample * growth : capacity) / phase_rows;
    const int left = kPhases - phase;
    // A short remainder is not worth a stage of its own.
    const bool takes_all = (has_score ? 1.5 : 1) * wanted >= left;
    const int phases = takes_all ? left : std::max(static_cast<int>(wanted), 1);
    if (const Stage stage = stage_of(rows, phase, phases); stage.tile_count() > 0)
      stages.push_back(stage);
    phase += phases;
    rows_seen_ += phases * phase_rows;
  }
  return stages;
}

void StagePlanner::split_first(std::deque<Stage>& stages, Index candidates) const {
  const Stage whole = stages.front();
  stages.pop_front();
  // One tile always fits.
  const Index length = std::max<Index>(whole.tile_count() / ceil_div(2 * candidates, capacity_), 1);
  std::deque<Stage> parts;
  for_pieces({whole.begin, whole.end}, length, [&](Range positions) {
    parts.push_back(whole);
    parts.back().begin = positions.begin;
    parts.back().end = positions.end;
  });
  stages.insert(stages.begin(), parts.begin(), parts.end());
}

}  // namespace shardrun::search
