#pragma once

#include "shardrun/job.hpp"

namespace shardrun::gaussian {

JobSpec job_spec();
JobSpec generator_spec();

}  // namespace shardrun::gaussian
