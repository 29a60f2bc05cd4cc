// Sample inputs: a radar's chirps, and the phase noise of a typical oscillator.

#include "tones/generate.hpp"

#include "registry.hpp"
#include "shardrun/generator.hpp"
#include "shardrun/random.hpp"
#include "tones/mask.hpp"

namespace shardrun::tones {
namespace {

constexpr double kSamplePeriod = 0.1e-6;
constexpr double kLongestJitter = 10e-6;

}  // namespace

NamedArrays sample_inputs(const Arguments& arguments) {
  const Index chirps = arguments.get<Index>("chirps");
  const Index samples = arguments.get<Index>("samples");
  const Index seed = arguments.get<Index>("seed");
  const bool is_scattered = arguments.get<std::string>("layout") == "scattered";
  const double jitter = arguments.get<std::string>("layout") == "jittered" ? kLongestJitter : 0;
  const auto time = [=](Index i) {
    if (is_scattered)
      return Random(seed, 1, i).uniform() * static_cast<double>(chirps) * kChirpPeriod;
    const Index chirp = i / samples;
    const double start =
        static_cast<double>(chirp) * kChirpPeriod + jitter * Random(seed, 1, chirp).uniform();
    return start + static_cast<double>(i % samples) * kSamplePeriod;
  };
  const auto mask =
      Array::of<double>("mask", {5, 2}, {10, -50, 1e3, -80, 1e5, -90, 1e6, -110, 1e7, -130});
  const MaskTones made = Mask(mask).log_spaced(arguments.get<Index>("tones"), seed);
  return {{"freqs", made.freqs},
          {"amps", made.amps},
          {"phases", made.phases},
          {"times", formula_array<double>("", {chirps, samples}, time)}};
}

JobSpec generator_spec() {
  return array_generator(
      {.name = "generate tones",
       .summary = "Write an oscillator's tones from 10 Hz to 10 MHz, and a radar's sample times",
       .examples = {"shardrun generate tones --tones 1e4 --layout jittered --out radar"},
       .options = {count_option("tones", "Tones", "10000", 1, Index{1} << 36),
                   count_option("chirps", "Chirps, 100 us apart", "2048", 0, Index{1} << 31),
                   count_option("samples", "Samples in a chirp, 0.1 us apart", "256", 1,
                                Index{1} << 31),
                   {"layout", Kind::Choice, "grid|jittered|scattered",
                    "jittered moves each chirp's start, and scattered every time", "grid"}},
       .follow_up = {"--freqs", "@freqs", "--amps", "@amps", "--phases", "@phases", "--times",
                     "@times"}},
      sample_inputs);
}

}  // namespace shardrun::tones
