#include "cuda/fft.hpp"

#include <cufft.h>

#include "cuda/fft_plans.hpp"
#include "shardrun/error.hpp"

namespace shardrun::cuda {
namespace {

void check_fft(cufftResult status, const char* action) {
  if (status != CUFFT_SUCCESS)
    fail("cuFFT could not {}: error {}", action, static_cast<int>(status));
}

}  // namespace

struct FftPlan {
  explicit FftPlan(cudaStream_t on) : stream(on) { check_fft(cufftCreate(&handle), "start"); }
  ~FftPlan() {
    cudaStreamSynchronize(stream);  // Its transforms may still be running.
    cufftDestroy(handle);
  }

  cudaStream_t stream;
  cufftHandle handle = 0;
  std::size_t workspace_bytes = 0;
};

std::shared_ptr<const FftPlan> FftPlans::find(const std::vector<Index>& shape, Index batch) {
  if (const auto kept = plans_.find({shape, batch}); kept != plans_.end()) return kept->second;
  // Each holds tables on the GPU, outside the memory cap.
  constexpr std::size_t kMostPlans = 16;
  if (plans_.size() == kMostPlans) plans_.clear();

  const auto plan = std::make_shared<FftPlan>(stream_);
  // The workspace comes from the device's pool, where it is counted.
  check_fft(cufftSetAutoAllocation(plan->handle, 0), "start");
  std::vector<long long> lengths(shape.begin(), shape.end());
  check_fft(
      cufftMakePlanMany64(plan->handle, static_cast<int>(lengths.size()), lengths.data(), nullptr,
                          1, 0, nullptr, 1, 0, CUFFT_Z2Z, batch, &plan->workspace_bytes),
      "plan a transform");
  check_fft(cufftSetStream(plan->handle, stream_), "take a stream");
  return plans_[{shape, batch}] = plan;
}

Fft::Fft(Device& device, const std::vector<Index>& shape, Index batch)
    : plan_(device.fft_plans().find(shape, batch)),
      workspace_(device, static_cast<Index>(plan_->workspace_bytes)) {}

void Fft::run(Cell* grids) const {
  if (workspace_.size() > 0)
    check_fft(cufftSetWorkArea(plan_->handle, workspace_.data()), "take its workspace");
  auto* data = reinterpret_cast<cufftDoubleComplex*>(grids);
  check_fft(cufftExecZ2Z(plan_->handle, data, data, CUFFT_INVERSE), "transform");
}

}  // namespace shardrun::cuda
