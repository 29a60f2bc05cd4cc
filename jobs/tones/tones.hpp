#pragma once

#include "shardrun/job.hpp"

namespace shardrun::tones {

JobSpec job_spec();
JobSpec generator_spec();

}  // namespace shardrun::tones
