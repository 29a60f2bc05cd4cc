// Checks on a run's input arrays as a whole.
#pragma once

#include "shardrun/options.hpp"
#include "shardrun/team.hpp"

namespace shardrun {

std::vector<Array> arrays_in(const Arguments& arguments);

/// Collective: refuses a path under which some rank sees an array of another shape or type, or
/// with another sample of its contents. Arrays in memory are sampled only if they `are_whole` on
/// every rank, or their option is replicated.
void require_same_on_all_ranks(Team& team, const std::vector<Option>& options,
                               const Arguments& arguments, const std::string& job, bool are_whole);

/// Fails if an input's file has been written to since it was opened.
void require_unchanged(const Arguments& arguments);

}  // namespace shardrun
