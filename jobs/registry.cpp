#include <fmt/format.h>
#include <fmt/ranges.h>

#include "registry.hpp"

namespace shardrun {

const std::vector<JobEntry>& builtin_jobs() {
  static const std::vector<JobEntry> jobs{
      {search::job_spec(), search::generator_spec()},
      {tones::job_spec(), tones::generator_spec()},
      {beat::job_spec(), beat::generator_spec()},
      {gaussian::job_spec(), gaussian::generator_spec()},
      {cholesky::job_spec(), cholesky::generator_spec()},
      {agents::job_spec(), agents::generator_spec()},
      {bincount::job_spec(), bincount::generator_spec()},
      {reduce::job_spec(), reduce::generator_spec()},
      {filter::job_spec(), filter::generator_spec()},
      {limber::job_spec(), limber::generator_spec()},
  };
  return jobs;
}

const JobEntry& find_job(const std::string& name, const std::vector<JobEntry>& jobs) {
  std::vector<std::string> names;
  for (const JobEntry& entry : jobs) {
    if (entry.job.name == name) return entry;
    names.push_back(entry.job.name);
  }
  refuse("'{}' is not a job; choose from: {}", name, fmt::join(names, ", "));
}

}  // namespace shardrun
