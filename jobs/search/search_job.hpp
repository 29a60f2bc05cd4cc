#pragma once

#include "shardrun/job.hpp"

namespace shardrun::search {

/// It takes the options of `prepared_spec` too. A call with `add`, `remove`, `save` or `describe`
/// searches nothing. Its outputs are `size`, `metric`, the `ids` of the added rows, and to describe
/// the contents, `vectors`, `all ids` and `next id`.
std::unique_ptr<Job> make_search(Context& context, const Arguments& arguments);

}  // namespace shardrun::search
