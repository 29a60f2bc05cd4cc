// Random galleries and queries on which the bounds are tested pair by pair.
#pragma once

#include <gtest/gtest.h>

#include "jobs/search/reference.hpp"
#include "search/problem.hpp"

namespace shardrun::test {

inline constexpr Index kTrialRows = 128;
inline constexpr Index kTrialQueries = 7;

struct Trial {
  Matrix gallery;
  Matrix queries;
  int metric;

  [[nodiscard]] double signed_score_of(Index query, Index row) const {
    return search::oriented(
        static_cast<Metric>(metric),
        reference_score(kMetrics[metric], queries.row(query), gallery.row(row)));
  }
};

/// Some queries are rows or their opposites, where the products are largest.
template <class T>
Trial draw_trial(std::uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto any_style = [&]() -> const Style& { return styles()[random() % styles().size()]; };
  const Index dims = seed % 4 == 0 ? 256 + static_cast<Index>(random() % 2 * (random() % 400))
                                   : 1 + static_cast<Index>(random() % 90);
  const Style& kind = any_style();
  Trial trial{
      random_matrix<T>(kTrialRows, dims, random(), kind),
      random_matrix<double>(kTrialQueries, dims, random(), seed % 5 == 0 ? any_style() : kind),
      static_cast<int>(seed % 3)};
  for (Index d = 0; d < dims; ++d) {
    trial.queries.row(0)[d] = trial.gallery.row(5)[d];
    trial.queries.row(1)[d] = -trial.gallery.row(6)[d];
  }
  return trial;
}

/// Calls `check(seed, singles, doubles)` for each seed's two trials.
template <class Check>
void for_each_trial(std::uint64_t seeds, const Check& check) {
  for (std::uint64_t seed = 0; seed < seeds; ++seed) {
    SCOPED_TRACE(seed);
    check(seed, draw_trial<float>(seed), draw_trial<double>(seed));
  }
}

template <class T>
search::Problem problem_of(const Trial& trial) {
  search::Problem problem;
  problem.gallery = trial.gallery.as<T>("gallery");
  problem.metric = static_cast<Metric>(trial.metric);
  return problem;
}

}  // namespace shardrun::test
