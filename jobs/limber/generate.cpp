// Sample inputs: a galaxy survey's redshift bins, and power spectra that scatter around one.
#include <numbers>

#include "registry.hpp"
#include "shardrun/generator.hpp"
#include "shardrun/random.hpp"

namespace shardrun::limber {
namespace {

/// In Mpc.
constexpr double kNearest = 20;
constexpr double kFarthest = 6500;

double share_of(Index i, Index count) {
  return static_cast<double>(i) / static_cast<double>(std::max<Index>(count - 1, 1));
}

NamedArrays make_inputs(const Arguments& arguments) {
  const Index count = arguments.get<Index>("cosmologies");
  const Index bins = arguments.get<Index>("windows");
  const Index nodes = arguments.get<Index>("nodes");
  const Index width = arguments.get<Index>("wavenumbers");
  const Index ells = arguments.get<Index>("ells");
  const Index seed = arguments.get<Index>("seed");
  const auto chi = [=](Index node) {
    return kNearest + (kFarthest - kNearest) * share_of(node, nodes);
  };
  const auto wavenumber = [=](Index i) { return 1e-4 * std::pow(1e6, share_of(i, width)); };
  const auto window_row = [=](Index row, std::span<double> values) {
    const double centre = (600 + 4400 * share_of(row % bins, bins)) *
                          (0.98 + 0.04 * Random(seed, 0, row / bins).uniform());
    const double spread = 100 + 0.04 * centre;
    for (Index z = 0; z < nodes; ++z)
      values[z] = std::exp(-std::pow((chi(z) - centre) / spread, 2) / 2) /
                  (spread * std::sqrt(2 * std::numbers::pi));
  };
  const auto power_row = [=](Index row, std::span<double> values) {
    Random random(seed, 1, row / nodes);
    const double height = (3.8e6 + 4e5 * random.uniform()) * std::exp(-chi(row % nodes) / 3000);
    const double tilt = 0.94 + 0.04 * random.uniform();
    for (Index i = 0; i < width; ++i) {
      const double k = wavenumber(i);
      const double wiggles = 1 + 0.05 * std::sin(147 * k) * std::exp(-50 * k * k);
      values[i] = height * std::pow(k, tilt) * wiggles / std::pow(1 + std::pow(k / 0.02, 1.5), 2);
    }
  };
  return {{"chi", formula_array<double>("", {nodes}, chi)},
          {"windows", run_formula_array<double>("", {count, bins, nodes}, nodes, window_row)},
          {"wavenumbers", formula_array<double>("", {width}, wavenumber)},
          {"power", run_formula_array<double>("", {count, nodes, width}, width, power_row)},
          {"ells", formula_array<double>("", {ells}, [=](Index i) {
             return 10 * std::pow(300, share_of(i, ells));
           })}};
}

}  // namespace

JobSpec generator_spec() {
  return array_generator(
      {.name = "generate limber",
       .summary = "Write a survey's windows and the power spectra of several cosmologies",
       .examples = {"shardrun generate limber --cosmologies 100 --out forecast"},
       .options = {count_option("cosmologies", "Cosmologies", "10", 1, Index{1} << 24),
                   count_option("windows", "Redshift bins", "20", 1, Index{1} << 10),
                   count_option("nodes", "Comoving distances", "2397", 2, Index{1} << 18),
                   count_option("wavenumbers", "Wavenumbers", "200", 2, Index{1} << 16),
                   count_option("ells", "Multipoles", "60", 0, Index{1} << 20)},
       .follow_up = {"--chi", "@chi", "--windows", "@windows", "--wavenumbers", "@wavenumbers",
                     "--power", "@power", "--ells", "@ells"}},
      make_inputs);
}

}  // namespace shardrun::limber
