#include <fmt/format.h>

#include "search/search.hpp"
#include "shardrun/job.hpp"
#include "tones/tones.hpp"

namespace shardrun {

const std::vector<JobEntry>& builtin_jobs() {
  static const std::vector<JobEntry> jobs{
      {search::job_spec(), search::generator_spec()},
      {tones::job_spec(), tones::generator_spec()},
  };
  return jobs;
}

const JobEntry& find_job(const std::string& name) {
  std::vector<std::string> names;
  for (const JobEntry& entry : builtin_jobs()) {
    if (entry.job.name == name) return entry;
    names.push_back(entry.job.name);
  }
  refuse("'{}' is not a job; choose from: {}", name, fmt::join(names, ", "));
}

}  // namespace shardrun
