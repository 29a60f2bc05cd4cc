#pragma once

#include "shardrun/job.hpp"

namespace shardrun::reduce {

JobSpec job_spec();
JobSpec generator_spec();

}  // namespace shardrun::reduce
