#pragma once

#include "shardrun/job.hpp"

namespace shardrun::filter {

JobSpec job_spec();
JobSpec generator_spec();

}  // namespace shardrun::filter
