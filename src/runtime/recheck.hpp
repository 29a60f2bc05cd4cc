#pragma once

#include "shardrun/job.hpp"

namespace shardrun {

/// Collective: checks samples of a finished run on the host. It takes `least` of them, and then
/// more while they fit 2% of the run's `seconds` so far, or 50 ms. It returns their number.
Index recheck(Job& job, Team& team, const Outputs& outputs, Index least, double seconds);

}  // namespace shardrun
