#pragma once

#include "search/index/gallery.hpp"
#include "shardrun/check.hpp"

namespace shardrun::search {

/// One query's matches, best first.
struct MatchList {
  Index count;
  std::function<Match(Index)> at;
};

MatchList matches_in(const Outputs& outputs, Metric metric, Index query, bool has_offsets);

/// Fails the run if the plain score of one of a query's `matches` differs, or if a sampled block
/// of the gallery has a row that belongs among them. It is query 0 of the `rules`.
void check_matches(const Gallery& gallery, const Problem& problem, std::span<const double> query,
                   const Rules& rules, const MatchList& matches, Sample& sample);

}  // namespace shardrun::search
