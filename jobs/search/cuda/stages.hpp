// How a run of rows is cut into stages. Each stage is searched with the K-th scores that the
// earlier ones left, so stages grow geometrically and each yields about as many candidates.
#pragma once

#include <deque>

#include "shardrun/blocks.hpp"

namespace shardrun::search {

/// A warp takes this many neighbouring rows at a time.
inline constexpr int kTileRows = 32;
/// Tile t has phase t mod this. A stage takes some phases, and so samples the whole run evenly,
/// which keeps the K-th scores useful when the gallery is sorted by class.
inline constexpr int kPhases = 64;

struct Stage {
  unsigned first_phase = 0;
  unsigned phase_count = kPhases;
  /// The stage's tiles, counted among those with its phases.
  unsigned begin = 0;
  unsigned end = 0;
  /// If not 0, the stage only finds a first K-th score. It deals its rows into this many groups,
  /// and the most promising row of each is scored. Later stages take its rows again.
  int seed_groups = 0;
  /// Its place among the stages that the GPU was given at once.
  int number = 0;

  [[nodiscard]] SHARDRUN_PORTABLE unsigned tile(unsigned position) const {
    return position / phase_count * kPhases + first_phase + position % phase_count;
  }
  [[nodiscard]] Index tile_count() const { return end - begin; }
};

/// Plans the stages of one batch, for one run of rows after another.
class StagePlanner {
 public:
  /// `keep` is 0 if all matches are collected. A stage can hold `capacity` candidates for each
  /// query, and scoring one costs as much as passing over `candidate_cost` rows.
  StagePlanner(Index queries, Index keep, Index capacity, double candidate_cost);

  /// 0 if the batch has no seed stage.
  [[nodiscard]] int seed_groups() const { return seed_groups_; }
  std::deque<Stage> plan(Index rows);
  /// Replaces the first stage, in which some query had this many candidates, by shorter ones.
  void split_first(std::deque<Stage>& stages, Index candidates) const;

 private:
  Index keep_;
  Index capacity_;
  double candidate_cost_;
  /// The stages that follow the seed, if the capacity allows.
  int steps_;
  int seed_groups_ = 0;
  double rows_seen_ = 0;
};

}  // namespace shardrun::search
