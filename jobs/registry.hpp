// What each built-in job gives the registry.
#pragma once

#include "shardrun/job.hpp"

namespace shardrun {

// clang-format off
namespace search { JobSpec job_spec(); JobSpec generator_spec(); }
namespace tones { JobSpec job_spec(); JobSpec generator_spec(); }
namespace beat { JobSpec job_spec(); JobSpec generator_spec(); }
namespace gaussian { JobSpec job_spec(); JobSpec generator_spec(); }
namespace cholesky { JobSpec job_spec(); JobSpec generator_spec(); }
namespace agents { JobSpec job_spec(); JobSpec generator_spec(); }
namespace bincount { JobSpec job_spec(); JobSpec generator_spec(); }
namespace reduce { JobSpec job_spec(); JobSpec generator_spec(); }
namespace filter { JobSpec job_spec(); JobSpec generator_spec(); }
namespace limber { JobSpec job_spec(); JobSpec generator_spec(); }
// clang-format on

namespace search {
/// For `shardrun index`.
JobSpec index_spec();
/// `job_spec`, with the calls that change and save a prepared index.
const JobSpec& prepared_spec();
}  // namespace search

}  // namespace shardrun
