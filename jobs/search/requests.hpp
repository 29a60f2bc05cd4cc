#pragma once

#include "search/problem.hpp"
#include "shardrun/lines.hpp"

namespace shardrun::search {

/// Collective: answers each line of standard input with a line of JSON, until the input ends.
void answer_requests(Context& context, const Problem& problem, Engine& engine, const Lines* names);

}  // namespace shardrun::search
