#pragma once

#include <memory>
#include <vector>

#include "shardrun/cuda/device.hpp"

namespace shardrun::cuda {

struct FftPlan;

struct alignas(16) Cell {
  double real;
  double imaginary;
};

/// Like the host's Fft, but in place, over each axis of `batch` grids that follow one another.
/// The Device keeps the plan, so making another Fft of the same shape is cheap.
class Fft {
 public:
  Fft(Device& device, const std::vector<Index>& shape, Index batch);

  void run(Cell* grids) const;

 private:
  std::shared_ptr<const FftPlan> plan_;
  DeviceArray<std::byte> workspace_;
};

}  // namespace shardrun::cuda
