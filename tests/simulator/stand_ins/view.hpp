// NVIDIA's libraries hold no PTX that the simulator can run, so these stand-ins do their work on
// the host. They end the process when a call breaks a rule that the real library documents.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdlib>
#include <iostream>

extern "C" void* ptxsim_view(const void* data, std::size_t bytes, cudaStream_t stream);

namespace stand_in {

inline void require(bool holds, const char* rule) {
  if (holds) return;
  std::cerr << "CUDA stand-in: broken rule: " << rule << '\n';
  std::abort();
}

/// The host's view of `count` values in device memory, once the stream's earlier work is done.
template <class T>
T* view(T* data, std::size_t count, cudaStream_t stream) {
  return static_cast<T*>(ptxsim_view(static_cast<const void*>(data), count * sizeof(T), stream));
}

/// The same for a column-major matrix, as a function of row and column.
template <class T>
auto view_matrix(T* data, int rows, int columns, int leading, cudaStream_t stream) {
  require(rows > 0 && columns > 0 && leading >= rows, "a leading dimension covers a column");
  T* values = view(data, std::size_t{1} * leading * (columns - 1) + rows, stream);
  return [=](std::size_t row, std::size_t column) -> T& { return values[column * leading + row]; };
}

}  // namespace stand_in
