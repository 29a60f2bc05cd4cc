#include "support/jobs.hpp"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <random>

namespace shardrun::test {

World& world() {
  static World shared;
  return shared;
}

std::vector<double> random_values(std::size_t count, double low, double high, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<double> values(count);
  for (double& value : values) value = std::uniform_real_distribution(low, high)(random);
  return values;
}

Outcome run(const JobSpec& spec, const Arguments& arguments, Settings settings, Console* console) {
  settings.backend = world().backend;
  settings.checks = std::max<Index>(settings.checks, 1);
  Outcome outcome;
  outcome.report = run_job(spec, arguments, settings, *world().team, outcome.outputs, console);
  return outcome;
}

std::string refusal_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), Status::BadInput) << error.what();
    return error.what();
  }
  ADD_FAILURE() << "nothing was refused";
  return {};
}

void for_each_simd_target(const std::function<void()>& body) {
  if (world().backend == Backend::Cuda) return body();
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace shardrun::test
