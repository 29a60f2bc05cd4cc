#pragma once

#include "search/index/gallery.hpp"
#include "shardrun/job.hpp"

namespace shardrun::search {

/// Those of the command's options that hold for each request, unless it has its own.
Arguments request_defaults(const Arguments& arguments);

/// Collective: answers each line of standard input with a line of JSON, until the input ends.
/// `check` refuses a request that cannot be called. A search must give flat outputs, with offsets.
void answer_requests(Context& context, const Gallery& gallery, const Arguments& defaults,
                     const std::function<void(const Arguments&)>& check, const Job::Call& call);

}  // namespace shardrun::search
