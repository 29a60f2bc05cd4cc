// Sample inputs: a radar's chirps, and the phase noise of a typical oscillator.
#include <algorithm>

#include "shardrun/passes.hpp"
#include "shardrun/random.hpp"
#include "tones/mask.hpp"
#include "tones/tones.hpp"

namespace shardrun::tones {
namespace {

constexpr double kChirpPeriod = 100e-6;
constexpr double kSamplePeriod = 0.1e-6;
constexpr double kLongestJitter = 10e-6;

class Generator final : public Job {
 public:
  Generator(Context& context, const Arguments& arguments)
      : context_(context),
        tones_(arguments.get<Index>("tones")),
        chirps_(arguments.get<Index>("chirps")),
        samples_(arguments.get<Index>("samples")),
        seed_(arguments.get<Index>("seed")),
        layout_(arguments.get<std::string>("layout")) {
    context.findings().method = "philox";
  }

  void run() override {
    const auto mask =
        Array::of<double>("mask", {5, 2}, {10, -50, 1e3, -80, 1e5, -90, 1e6, -110, 1e7, -130});
    const MaskTones made = tones_from_mask(mask, tones_, seed_);
    write_copy(context_, "freqs", made.freqs);
    write_copy(context_, "amps", made.amps);
    write_copy(context_, "phases", made.phases);

    const Blocks blocks{chirps_ * samples_, 512};
    context_.findings().shard = context_.shard(blocks);
    context_.declare("times", kDType<double>, {chirps_, samples_});
    context_.begin_stage("times", static_cast<double>(context_.shard(blocks).size()));
    map<double>(context_, blocks, "times", 1,
                [&](Range block, int /*worker*/, std::span<double> times) {
                  for (Index i = block.begin; i < block.end; ++i)
                    times[i - block.begin] = time_of(i / samples_, i % samples_);
                  context_.advance(static_cast<double>(block.size()));
                });
  }

 private:
  [[nodiscard]] double time_of(Index chirp, Index sample) const {
    if (layout_ == "scattered") {
      return Random(seed_, 1, chirp * samples_ + sample).uniform() * static_cast<double>(chirps_) *
             kChirpPeriod;
    }
    const double jitter =
        layout_ == "jittered" ? kLongestJitter * Random(seed_, 1, chirp).uniform() : 0;
    return (static_cast<double>(chirp) * kChirpPeriod + jitter) +
           static_cast<double>(sample) * kSamplePeriod;
  }

  Context& context_;
  Index tones_;
  Index chirps_;
  Index samples_;
  Index seed_;
  std::string layout_;
};

}  // namespace

JobSpec generator_spec() {
  return {.name = "generate tones",
          .summary = "Write an oscillator's tones from 10 Hz to 10 MHz, and a radar's sample times",
          .examples = {"shardrun generate tones --tones 1e4 --layout jittered --out radar"},
          .options = {count_option("tones", "Tones", "10000", 1, Index{1} << 36),
                      count_option("chirps", "Chirps, 100 us apart", "2048", 0, Index{1} << 31),
                      count_option("samples", "Samples in a chirp, 0.1 us apart", "256", 1,
                                   Index{1} << 31),
                      {"layout", Kind::Choice, "grid|jittered|scattered",
                       "jittered moves each chirp's start, and scattered every time", "grid"},
                      seed_option()},
          .plan =
              [](Context& context, const Arguments& arguments) {
                return std::make_unique<Generator>(context, arguments);
              },
          .uses_gpu = false,
          .follow_up = {"--freqs", "@freqs", "--amps", "@amps", "--phases", "@phases", "--times",
                        "@times"}};
}

}  // namespace shardrun::tones
