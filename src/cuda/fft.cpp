#include "shardrun/cuda/fft.hpp"

#include <cufft.h>

#include "shardrun/error.hpp"

namespace shardrun::cuda {
namespace {

void check_fft(cufftResult status, const char* action) {
  if (status != CUFFT_SUCCESS)
    fail("cuFFT could not {}: error {}", action, static_cast<int>(status));
}

}  // namespace

struct Fft::Plan {
  explicit Plan(cudaStream_t on) : stream(on) { check_fft(cufftCreate(&handle), "start"); }
  ~Plan() {
    cudaStreamSynchronize(stream);  // Its transforms may still be running.
    cufftDestroy(handle);
  }

  cudaStream_t stream;
  cufftHandle handle = 0;
};

Fft::Fft(Device& device, const std::vector<Index>& shape, Index batch)
    : plan_(std::make_unique<Plan>(device.stream())) {
  // The workspace comes from the device's pool, where it is counted.
  check_fft(cufftSetAutoAllocation(plan_->handle, 0), "start");
  std::vector<long long> lengths(shape.begin(), shape.end());
  std::size_t bytes = 0;
  check_fft(cufftMakePlanMany64(plan_->handle, static_cast<int>(lengths.size()), lengths.data(),
                                nullptr, 1, 0, nullptr, 1, 0, CUFFT_Z2Z, batch, &bytes),
            "plan a transform");
  workspace_ = {device, static_cast<Index>(bytes)};
  if (bytes > 0)
    check_fft(cufftSetWorkArea(plan_->handle, workspace_.data()), "take its workspace");
  check_fft(cufftSetStream(plan_->handle, device.stream()), "take a stream");
}

Fft::~Fft() = default;

void Fft::run(Cell* grids) const {
  auto* data = reinterpret_cast<cufftDoubleComplex*>(grids);
  check_fft(cufftExecZ2Z(plan_->handle, data, data, CUFFT_INVERSE), "transform");
}

}  // namespace shardrun::cuda
