// Arrays whose elements lie on several ranks.
#pragma once

#include "runtime/shard_server.hpp"

namespace shardrun {

/// Collective: the ranks' `own` rows, one after another.
Array join_rows(Team& team, const std::shared_ptr<ShardServer>& server, const Array& own);

/// Collective: an array of which each rank has some runs of elements, by their first ones.
Array join_runs(Team& team, const std::shared_ptr<ShardServer>& server, const std::string& name,
                DType dtype, const Shape& shape, const std::map<Index, Array>& own);

/// What a sharded array has fetched lasts for one call, since the owner may then change it. While
/// the returned value lives, it stays.
std::shared_ptr<const void> keep_fetched_rows(const Array& array);

}  // namespace shardrun
