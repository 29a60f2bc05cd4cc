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
  if (options.precision)
    arguments.set("precision", options.precision == Precision::Single ? "single" : "double");
  if (options.ignore_off_support) arguments.set("off-support", "ignore");
  return arguments;
}

}  // namespace

Model::Model(const Session& session, const Array& means, const ModelOptions& options)
    : job_(session, find_job("gaussian").job, arguments_for(means, options)) {}

Scores Model::score(const Array& data, const std::optional<std::string>& wanted) const {
  const CallResults outputs = job_.call(Arguments{{"data", data}}.set_if("outputs", wanted));
  return {outputs.read("loglik"), outputs.read("posterior"), outputs.read("logdensity"),
          outputs.read("label")};
}

}  // namespace shardrun::gaussian
