#pragma once

#include "shardrun/formula.hpp"
#include "shardrun/job.hpp"
#include "shardrun/passes.hpp"

namespace shardrun {

/// A generator whose outputs are the arrays that `make` returns, usually formulas.
inline JobSpec array_generator(JobSpec spec, std::function<NamedArrays(const Arguments&)> make) {
  struct Writer final : Job {
    Writer(Context& given, NamedArrays made) : context(given), arrays(std::move(made)) {
      context.report().method = "philox";
    }
    void run() override {
      for (const auto& [name, array] : arrays) write_copy(context, name, array);
    }

    Context& context;
    NamedArrays arrays;
  };
  spec.options.push_back(seed_option());
  spec.uses_gpu = false;
  spec.plan = [make = std::move(make)](Context& context, const Arguments& arguments) {
    return std::make_unique<Writer>(context, make(arguments));
  };
  return spec;
}

}  // namespace shardrun
