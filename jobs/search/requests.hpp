#pragma once

#include "search/problem.hpp"
#include "shardrun/lines.hpp"

namespace shardrun::search {

/// Collective: answers each line of standard input with a line of JSON, until the input ends.
/// `search` gives flat outputs, with offsets.
void answer_requests(Context& context, const Problem& problem, const Lines* names,
                     const std::function<MemoryOutputs(const Array& queries)>& search);

}  // namespace shardrun::search
