#pragma once

#include <map>

#include "cuda/fft.hpp"

namespace shardrun::cuda {

/// A Device's cuFFT plans. Making one takes far longer than most transforms.
class FftPlans {
 public:
  explicit FftPlans(cudaStream_t stream) : stream_(stream) {}
  std::shared_ptr<const FftPlan> find(const std::vector<Index>& shape, Index batch);

 private:
  cudaStream_t stream_;
  std::map<std::pair<std::vector<Index>, Index>, std::shared_ptr<const FftPlan>> plans_;
};

}  // namespace shardrun::cuda
