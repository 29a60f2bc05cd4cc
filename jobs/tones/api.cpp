#include "shardrun/tones.hpp"

#include "shardrun/job.hpp"

namespace shardrun::tones {

Plan::Plan(const Session& session, const Array& times, const PlanOptions& options)
    : job_(session, find_job("tones").job,
           Arguments{{"times", times}}.set_if("tol", options.tolerance)) {}

Array Plan::evaluate(const Array& freqs, const Array& amps, const SumOptions& options) const {
  Arguments arguments{{"freqs", freqs}, {"amps", amps}};
  arguments.set_if("phases", options.phases).set_if("delays", options.delays);
  return job_.call(arguments).read("signal");
}

}  // namespace shardrun::tones
