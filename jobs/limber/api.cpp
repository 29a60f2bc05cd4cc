#include "shardrun/limber.hpp"

#include "shardrun/job.hpp"

namespace shardrun::limber {

Tables::Tables(const Session& session, const Array& wavenumbers, const Array& ells,
               const TablesOptions& options)
    : job_(session, find_job("limber").job,
           Arguments{{"wavenumbers", wavenumbers}, {"ells", ells}}.set_if("outside",
                                                                          options.outside)) {}

Array Tables::evaluate(const Array& chi, const Array& windows, const Array& power,
                       const SpectrumOptions& options) const {
  Arguments arguments{{"chi", chi}, {"windows", windows}, {"power", power}};
  arguments.set_if("transverse", options.transverse)
      .set_if("power-chi", options.power_chi)
      .set_if("noise", options.noise);
  return job_.call(arguments).read("cl");
}

}  // namespace shardrun::limber
