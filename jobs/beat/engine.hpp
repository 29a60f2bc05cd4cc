#pragma once

#include <memory>
#include <vector>

#include "beat/math.hpp"
#include "shardrun/context.hpp"

namespace shardrun::beat {

/// One backend's sums of echoes over a tile.
class Engine {
 public:
  virtual ~Engine() = default;
  /// What the chirps point to stays alive until the next call.
  virtual void load(const Chirps& chirps) = 0;
  /// Starts the sums at zero.
  virtual void begin() = 0;
  virtual void add(const Targets& targets) = 0;
  /// In fixed point, as [row][column][real, imaginary].
  virtual std::vector<Index> finish() = 0;
};

std::unique_ptr<Engine> make_cpu_engine(Context& context);
Engine* shardrun_beat_cuda_engine(Context& context);

}  // namespace shardrun::beat
