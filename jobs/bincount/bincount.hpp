#pragma once

#include "shardrun/job.hpp"

namespace shardrun::bincount {

JobSpec job_spec();
JobSpec generator_spec();

}  // namespace shardrun::bincount
