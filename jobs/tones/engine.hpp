#pragma once

#include <memory>
#include <span>

#include "tones/planner.hpp"

namespace shardrun::tones {

/// One backend's sums of tones over a chunk of times.
class Engine {
 public:
  virtual ~Engine() = default;
  /// Starts `signals` sums at zero. The times stay alive until `finish`.
  virtual void begin(std::span<const double> times, Index signals) = 0;
  /// Adds the band's `tones`, with at most `memory` bytes of grids. It advances the progress by
  /// `work`.
  virtual void add(const Timing& timing, const Band& band, const Tones& tones, Index memory,
                   double work) = 0;
  /// The sums, as [signal][time]. With `merges` this is collective, and the root gets all ranks'
  /// total.
  virtual std::span<double> finish(bool merges) = 0;
  /// Frees the sums.
  virtual void release() noexcept = 0;
};

std::unique_ptr<Engine> make_cpu_engine(Context& context);
Engine* shardrun_tones_cuda_engine(Context& context);

inline std::unique_ptr<Engine> make_engine_for(Context& context) {
  return make_engine(make_cpu_engine, SHARDRUN_GPU_ENTRY(shardrun_tones_cuda_engine), context);
}

}  // namespace shardrun::tones
