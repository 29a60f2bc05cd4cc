#include "shardrun/gaussian.hpp"

#include "shardrun/job.hpp"

namespace shardrun::gaussian {
namespace {

Arguments arguments_for(const Array& means, const ModelOptions& options) {
  Arguments arguments{{"means", means}, {"allow-singular", options.allow_singular}};
  arguments.set_if("covariances", options.covariances);
  arguments.set_if("variances", options.variances);
  arguments.set_if("weights", options.weights);
  arguments.set_if("scale", options.scale);
  arguments.set_if("outputs", options.outputs);
  if (options.precision)
    arguments.set("precision", options.precision == Precision::Single ? "single" : "double");
  if (options.ignore_off_support) arguments.set("off-support", "ignore");
  return arguments;
}

}  // namespace

Model::Model(const Session& session, const Array& means, const ModelOptions& options)
    : job_(session, find_job("gaussian").job, arguments_for(means, options)) {}

Scores Model::score(const Array& data) const {
  const MemoryOutputs outputs = job_.call({{"data", data}});
  return {outputs.read_if_present("loglik"), outputs.read_if_present("posterior"),
          outputs.read_if_present("logdensity"), outputs.read_if_present("label")};
}

}  // namespace shardrun::gaussian
