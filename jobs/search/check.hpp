#pragma once

#include "search/problem.hpp"
#include "shardrun/check.hpp"

namespace shardrun::search {

/// Fails the run if the plain score of one of a query's `matches` differs, or if a sampled block
/// of the gallery has a row that belongs among them. `match(i)` gives them best first.
void check_matches(const Problem& problem, std::span<const double> query,
                   std::optional<Index> own_row, Index count,
                   const std::function<Match(Index)>& match, Sample& sample);

}  // namespace shardrun::search
