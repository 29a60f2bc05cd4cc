// Arrays in a GPU's memory must read as the same bytes do on the host.
#include <gmock/gmock.h>

#include <random>

#include "gpu/on_gpu.hpp"
#include "runtime/self_test.hpp"
#include "shardrun/cuda/column.hpp"

namespace shardrun::test::arrays_test {
namespace {

using GpuArrays = OnGpu;

template <class T>
void expect_same_values(cuda::Device& device, const Array& on_gpu, const Array& on_host) {
  if (!on_host.dtype().converts_to(kDType<T>)) return;
  cuda::Column<T> column(device, on_gpu, {0, on_gpu.size()}, 4, kMiB);
  EXPECT_EQ(device.download(column.elements({0, on_gpu.size()}), on_gpu.size()),
            on_host.to_vector<T>());
}

TEST_F(GpuArrays, TakeAnyTypeAndStrides) {
  cuda::Device device = open();
  std::mt19937 random(1);
  std::vector<std::uint8_t> bytes(1024);
  // Without the exponent's top bit, no float of any width is NaN.
  std::ranges::generate(bytes, [&] { return random() & 0xBFU; });
  const auto copied = cuda::to_device<std::uint8_t>(device, bytes);
  device.wait();
  for (const DType dtype : {DType{'f', 2},
                            kBfloat16,
                            {'f', 4},
                            {'f', 8},
                            {'i', 1},
                            {'u', 1},
                            {'i', 2},
                            {'u', 2},
                            {'i', 4},
                            {'u', 4},
                            {'i', 8},
                            {'u', 8}}) {
    for (Shape strides : {Shape{15, 5, 1}, {1, 2, 6}, {-20, 0, 3}}) {
      SCOPED_TRACE(fmt::format("{}{} {}", dtype.kind, dtype.bytes, format_shape(strides)));
      for (Index& stride : strides) stride *= dtype.bytes;
      const Array on_host = Array::strided("a", dtype, {2, 3, 5}, strides, &bytes[256]);
      const Array on_gpu = Array::on_gpu("a", {copied.data() + 256, dtype, {2, 3, 5}, strides});
      EXPECT_EQ(first_difference(on_gpu.copy(), on_host, 0), std::nullopt);
      expect_same_values<float>(device, on_gpu, on_host);
      expect_same_values<double>(device, on_gpu, on_host);
      expect_same_values<std::int32_t>(device, on_gpu, on_host);
      expect_same_values<Index>(device, on_gpu, on_host);
    }
  }
}

TEST_F(GpuArrays, AreReadInPlaceIfKernelsCan) {
  cuda::Device device = open();
  const auto values = cuda::to_device<float>(device, std::vector<float>(100, 1));
  for (const Index first : {0, 1}) {
    const Array array = Array::on_gpu("a", {values.data() + first, kDType<float>, {99}, {4}});
    for (const Index budget : {Index{0}, kMiB}) {
      cuda::Column<float> column(device, array, {0, 99}, 32, budget);
      EXPECT_EQ(column.elements({32, 64}) == values.data() + first + 32, first == 0);
    }
  }
}

}  // namespace
}  // namespace shardrun::test::arrays_test
