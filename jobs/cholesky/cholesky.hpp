#pragma once

#include "shardrun/job.hpp"

namespace shardrun::cholesky {

JobSpec job_spec();
JobSpec generator_spec();

}  // namespace shardrun::cholesky
