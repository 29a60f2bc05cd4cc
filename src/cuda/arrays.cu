#include "cuda/arrays.hpp"

#include <cuda_fp16.h>

#include "cuda/check.hpp"
#include "shardrun/cuda/kernel.hpp"

namespace shardrun::cuda {
namespace {

struct Gathering {
  const std::byte* from;
  DType stored;
  int axes;
  Index lengths[GpuLayout::kMostAxes];
  Index strides[GpuLayout::kMostAxes];
  Range elements;
  DType wanted;
  std::byte* to;
};

template <class Stored>
__device__ Stored load(const std::byte* at) {
  return *reinterpret_cast<const Stored*>(at);
}

template <class T, class Signed>
__device__ T load_integer(const std::byte* at, char kind) {
  return kind == 'i' ? static_cast<T>(load<Signed>(at))
                     : static_cast<T>(load<std::make_unsigned_t<Signed>>(at));
}

/// The types are the same for all threads, so these branches cost little.
template <class T>
__device__ void convert(const std::byte* at, DType stored, std::byte* to) {
  T& value = *reinterpret_cast<T*>(to);
  if (stored.kind == 'B') {
    value = static_cast<T>(__uint_as_float(unsigned{load<std::uint16_t>(at)} << 16U));
  } else if (stored.kind == 'f' && stored.bytes == 8) {
    value = static_cast<T>(load<double>(at));
  } else if (stored.kind == 'f') {
    value = static_cast<T>(stored.bytes == 4 ? load<float>(at) : __half2float(load<__half>(at)));
  } else if (stored.bytes <= 2) {
    value = stored.bytes == 1 ? load_integer<T, std::int8_t>(at, stored.kind)
                              : load_integer<T, std::int16_t>(at, stored.kind);
  } else {
    value = stored.bytes == 4 ? load_integer<T, std::int32_t>(at, stored.kind)
                              : load_integer<T, Index>(at, stored.kind);
  }
}

__global__ void gather_elements_kernel(const __grid_constant__ Gathering work) {
  const Index i = grid_thread();
  if (i >= work.elements.size()) return;
  const std::byte* at = work.from;
  Index rest = work.elements.begin + i;
  for (int axis = work.axes - 1; axis > 0; --axis) {
    at += rest % work.lengths[axis] * work.strides[axis];
    rest /= work.lengths[axis];
  }
  at += rest * work.strides[0];

  const int bytes = work.wanted.bytes;
  std::byte* to = work.to + i * bytes;
  if (work.wanted.kind == 'f' && bytes >= 4)
    return bytes == 4 ? convert<float>(at, work.stored, to) : convert<double>(at, work.stored, to);
  if (bytes == sizeof(double2)) {
    *reinterpret_cast<double2*>(to) = load<double2>(at);
    return;
  }
  // The rest keep their bits, or are integers that widen.
  const DType stored = bytes == work.stored.bytes && work.wanted.kind == work.stored.kind
                           ? DType{'u', bytes}
                           : work.stored;
  if (bytes <= 2)
    return bytes == 1 ? convert<std::uint8_t>(at, {'u', 1}, to)
                      : convert<std::uint16_t>(at, {'u', 2}, to);
  bytes == 4 ? convert<std::int32_t>(at, stored, to) : convert<Index>(at, stored, to);
}

bool is_contiguous(const GpuLayout& layout) {
  Index stride = layout.dtype.bytes;
  for (std::size_t axis = layout.shape.size(); axis-- > 0; stride *= layout.shape[axis]) {
    if (layout.shape[axis] > 1 && layout.strides[axis] != stride) return false;
  }
  return true;
}

}  // namespace

const std::byte* address_in_place(const GpuLayout& layout, Index element, DType dtype) {
  if (layout.dtype != dtype || !is_contiguous(layout)) return nullptr;
  return static_cast<const std::byte*>(layout.data) + element * dtype.bytes;
}

void gather(const GpuLayout& layout, Range elements, DType dtype, std::byte* to,
            cudaStream_t stream) {
  constexpr int kThreads = 256;
  if (elements.empty()) return;
  if (const std::byte* from = address_in_place(layout, elements.begin, dtype)) {
    return check(
        cudaMemcpyAsync(to, from, elements.size() * dtype.bytes, cudaMemcpyDeviceToDevice, stream),
        "copy an array");
  }
  Gathering work{
      static_cast<const std::byte*>(layout.data), layout.dtype, 1, {}, {}, elements, dtype, to};
  work.strides[0] = layout.dtype.bytes;
  if (!is_contiguous(layout)) {
    work.axes = static_cast<int>(layout.shape.size());
    std::ranges::copy(layout.shape, work.lengths);
    std::ranges::copy(layout.strides, work.strides);
  }
  void* arguments[] = {&work};
  check(cudaLaunchKernel(gather_elements_kernel, ceil_div(elements.size(), kThreads), kThreads,
                         arguments, 0, stream),
        "launch a kernel");
}

}  // namespace shardrun::cuda
