#pragma once

#include <cuda.h>

#include "cuda/check.hpp"

namespace shardrun::cuda {

/// Makes a GPU this thread's current one, and in the end leaves the thread as it found it.
///
/// It restores the driver's context and not the runtime's device number. A thread that has never
/// used CUDA reports device 0, and selecting that would make every rank take memory there.
class CurrentDevice {
 public:
  explicit CurrentDevice(int ordinal) {
    driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent")(&earlier_);
    cudaGetLastError();  // An earlier error is not this run's.
    check(cudaSetDevice(ordinal), "open the GPU");
  }
  ~CurrentDevice() {
    cudaGetLastError();
    set_context_(earlier_);
  }
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;

 private:
  /// Looked up and not linked, so that a program with GPU code starts on a host with no driver.
  template <class Function>
  static Function* driver_function(const char* name) {
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr),
          "reach its driver");
#else
    check(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, nullptr), "reach its driver");
#endif
    return reinterpret_cast<Function*>(function);
  }

  decltype(cuCtxSetCurrent)* set_context_ =
      driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  CUcontext earlier_ = nullptr;
};

}  // namespace shardrun::cuda
