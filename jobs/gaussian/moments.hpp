// The sums that one EM step needs of the rows, for every backend.
//
// With r a row's posterior and u its difference from a centre, a component has Σ r·u·uᵀ, Σ r·u and
// Σ r. Together they are the lower triangle of Σ r·v·vᵀ, where v is u with a 1 appended.
#pragma once

#include "shardrun/blocks.hpp"

namespace shardrun::gaussian {

/// Where each sum lies: the components' moments in turn, and then each model's log density.
struct MomentLayout {
  Index dims;
  Index components;
  Index models;
  /// If so, only the diagonal of Σ r·u·uᵀ is kept.
  bool is_diagonal;

  /// These four count within one component. `square` needs j ≤ i.
  [[nodiscard]] SHARDRUN_PORTABLE Index square(Index i, Index j) const {
    return is_diagonal ? i : i * (i + 1) / 2 + j;
  }
  [[nodiscard]] SHARDRUN_PORTABLE Index offset(Index j) const { return square(dims, 0) + j; }
  [[nodiscard]] SHARDRUN_PORTABLE Index mass() const { return offset(dims); }
  [[nodiscard]] SHARDRUN_PORTABLE Index each() const { return mass() + 1; }

  [[nodiscard]] SHARDRUN_PORTABLE Index count() const { return models * components; }
  [[nodiscard]] SHARDRUN_PORTABLE Index logdensity(Index model) const {
    return count() * each() + model;
  }
  [[nodiscard]] SHARDRUN_PORTABLE Index size() const { return logdensity(models); }
};

/// A smaller posterior counts as 0. Its products could be subnormal, and so slow, and it vanishes
/// beside the mass that the M step adds to every component.
inline constexpr double kLeastPosterior = 1e-35;

/// The rows of one window, once they are scored.
template <class Out>
struct Scored {
  /// [model][row][component] and [model][row].
  const Out* posterior;
  const Out* logdensity;
  Index rows;
  Index components;

  /// The posteriors of a component, which are `components` apart. `index` counts over all models.
  [[nodiscard]] SHARDRUN_PORTABLE const Out* column(Index index) const {
    return posterior + index / components * rows * components + index % components;
  }
};

/// The longest run of blocks from `first`, and before `end`, that is a node of the fold's tree.
SHARDRUN_PORTABLE inline Range subtree_at(Index first, Index end) {
  Index span = 1;
  while ((first & span) == 0 && first + 2 * span <= end) span *= 2;
  return {first, first + span};
}

/// Joins some `lanes` of the sums of `blocks`, which are `size` apart, along the fold's tree. Each
/// subtree's sums end up in the place of its first block.
SHARDRUN_PORTABLE inline void join_blocks(double* sums, Index size, Range blocks, Range lanes) {
  for (Index first = blocks.begin, span = 0; first < blocks.end; first += span) {
    span = subtree_at(first, blocks.end).size();
    double* own = sums + (first - blocks.begin) * size;
    for (Index half = 1; half < span; half *= 2) {
      for (Index left = 0; left < span; left += 2 * half) {
        for (Index lane = lanes.begin; lane < lanes.end; ++lane)
          own[left * size + lane] += own[(left + half) * size + lane];
      }
    }
  }
}

}  // namespace shardrun::gaussian
