#pragma once

#include <memory>
#include <vector>

#include "shardrun/cuda/device.hpp"

namespace shardrun::cuda {

struct alignas(16) Cell {
  double real;
  double imaginary;
};

/// Like the host's Fft, but in place, over each axis of `batch` grids that follow one another.
class Fft {
 public:
  Fft(Device& device, const std::vector<Index>& shape, Index batch);
  ~Fft();

  void run(Cell* grids) const;

 private:
  struct Plan;

  DeviceArray<std::byte> workspace_;
  std::unique_ptr<Plan> plan_;
};

}  // namespace shardrun::cuda
