// The gallery against itself with a threshold. Both rows of a pair give the same score, so each
// pair is worked out only once.
#pragma once

#include "search/searcher.hpp"
#include "shardrun/check.hpp"

namespace shardrun::search {

/// Collective: gives the root's `emit` every match, with each pair both ways round. It cannot
/// resume.
void search_mirrored(Context& context, const Gallery& gallery, Searcher& searcher,
                     const Array& queries, Rules rules, const Emit& emit);

/// Collective: writes `first`, `second`, `scores` and `groups`.
void write_pairs(Context& context, const Gallery& gallery, Searcher& searcher, const Array& queries,
                 Rules rules);

/// Fails the run unless those outputs are right for a sampled row and block.
void check_pairs(const Gallery& gallery, const Problem& problem, const Rules& rules,
                 const Outputs& outputs, Sample& sample);

void tabulate_pairs(const Outputs& outputs, const Gallery& gallery, Table& table);

}  // namespace shardrun::search
