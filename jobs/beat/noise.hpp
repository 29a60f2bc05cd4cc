#pragma once

#include "beat/plan.hpp"
#include "tones/sum_driver.hpp"

namespace shardrun::beat {

/// The oscillator's phase over one tile at a time, in turns, from the engine of `tones`.
class Noise {
 public:
  Noise(Context& context, const Inputs& inputs, const Plan& plan);

  /// What the result points to lasts until the next call.
  Chirps load(const Tile& tile);
  /// φ(t − τ) over that tile, for up to a block of targets whose `delays` are [target][row].
  /// Null unless the method needs it.
  const double* echoes(std::span<const double> delays);

 private:
  std::span<const double> sum(std::span<const double> times, Index run_length);
  void sample_finely(const Chirps& chirps);

  Context& context_;
  const Inputs& inputs_;
  const Plan& plan_;
  Window window_;
  tones::Inputs tones_;
  tones::Chunking chunking_;
  std::unique_ptr<tones::Engine> engine_;
  tones::SumDriver driver_;

  Tile tile_{};
  std::span<const double> times_;
  std::vector<double> scratch_;
  std::vector<double> since_;
  std::vector<double> sent_;
  /// The times of a sum of tones, and then the fine grid or the echoes.
  Buffer<double> wanted_;
  Buffer<double> found_;
};

}  // namespace shardrun::beat
