// Sample inputs: the chirps and the oscillator of `generate tones`, and targets on a road.

#include "registry.hpp"

#include <complex>

#include "io/complex.hpp"
#include "shardrun/generator.hpp"
#include "shardrun/random.hpp"
#include "tones/generate.hpp"

namespace shardrun::beat {
namespace {

constexpr double kLightSpeed = 299'792'458;
// In metres, and metres a second.
constexpr double kNearest = 5;
constexpr double kFarthest = 140;
constexpr double kFastest = 9;

NamedArrays make_scene(const Arguments& arguments) {
  const Index targets = arguments.get<Index>("targets");
  const Index chirps = arguments.get<Index>("chirps");
  const Index seed = arguments.get<Index>("seed");
  const auto range = [=](Index target) {
    return kNearest + (kFarthest - kNearest) * Random(seed, 2, target).uniform();
  };
  const auto delay = [=](Index i) {
    const double speed = kFastest * (2 * Random(seed, 3, i / chirps).uniform() - 1);
    const double elapsed = static_cast<double>(i % chirps) * tones::kChirpPeriod;
    return 2 * std::abs(range(i / chirps) + speed * elapsed) / kLightSpeed;
  };
  const auto gain = [=](Index target, std::span<double> parts) {
    const auto value = std::polar(std::pow(kNearest / range(target), 2),
                                  kTurn * Random(seed, 4, target).uniform());
    parts[0] = value.real();
    parts[1] = value.imag();
  };
  NamedArrays arrays = tones::sample_inputs(arguments);
  arrays.emplace_back("delays", formula_array<double>("", {targets, chirps}, delay));
  arrays.emplace_back("gains", from_pairs(run_formula_array<double>("", {targets, 2}, 2, gain)));
  return arrays;
}

}  // namespace

JobSpec generator_spec() {
  JobSpec spec = tones::generator_spec();
  spec.name = "generate beat";
  spec.summary = "Write a 77 GHz radar's sample times, its oscillator's tones, and moving targets";
  spec.examples = {"shardrun generate beat --targets 100 --chirps 2048 --samples 256 --out scene"};
  std::erase_if(spec.options, [](const Option& option) { return option.name == "seed"; });
  for (Option& option : spec.options) {
    if (option.name == "chirps") option.fallback = "16";
    if (option.name == "samples") option.fallback = "64";
  }
  spec.options.insert(spec.options.begin(),
                      count_option("targets", "Targets, within 140 m", "80", 0, Index{1} << 31));
  spec.follow_up.insert(spec.follow_up.end(), {"--delays", "@delays", "--gains", "@gains",
                                               "--carrier", "77e9", "--slope", "1e13"});
  return array_generator(spec, make_scene);
}

}  // namespace shardrun::beat
