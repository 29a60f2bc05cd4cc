#include <gmock/gmock.h>

#include <numeric>

#include "cuda/staging.hpp"
#include "gpu/on_gpu.hpp"

namespace shardrun::test::runtime_test {
namespace {

using GpuRuntime = OnGpu;

constexpr Index kBuffer = cuda::Staging::kBufferBytes / kBytes<int>;

std::vector<int> counting(Index count, int first) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

TEST_F(GpuRuntime, MovesAnySizeInBothDirections) {
  cuda::Device device = open();
  for (const Index count :
       {Index{0}, Index{1}, Index{1025}, kBuffer, kBuffer + 1, 9 * kBuffer - 3, 19 * kBuffer + 5}) {
    const auto values = counting(count, static_cast<int>(count));
    const auto on_gpu = cuda::to_device<int>(device, values);
    EXPECT_TRUE(device.download(on_gpu.data(), count) == values) << count;
  }
}

TEST_F(GpuRuntime, OrdersTransfersWithTheStreamsWork) {
  cuda::Device device = open();
  const auto values = counting(3 * kBuffer, 1);
  const cuda::DeviceArray<int> on_gpu(device, std::ssize(values));
  device.zero(on_gpu.bytes());
  device.upload<int>(values, on_gpu.data());
  device.zero(on_gpu.bytes().last(sizeof(int)));
  std::vector<int> back(values.size(), -1);
  device.begin_download(on_gpu.data(), std::span(back)).finish();
  EXPECT_TRUE(std::equal(back.begin(), back.end() - 1, values.begin()));
  EXPECT_EQ(back.back(), 0);
}

TEST_F(GpuRuntime, OutlivesTransfersThatFailOrAreDropped) {
  cuda::Device device = open();
  const auto values = counting(8 * kBuffer, 1);
  const cuda::DeviceArray<int> on_gpu(device, std::ssize(values));
  // More often than there are pinned buffers, so that a leak would hang.
  for (int round = 0; round < 8; ++round) {
    auto upload = device.begin_upload(on_gpu.bytes(), [](Index, auto) { refuse("bad bytes"); });
    if (round % 2 == 0) {
      EXPECT_THROW(upload.finish(), Error);
    }
    auto download = device.begin_download(on_gpu.bytes(), [](Index, auto) { refuse("no room"); });
    if (round % 2 == 0) {
      EXPECT_THROW(download.finish(), Error);
    }
  }
  device.upload<int>(values, on_gpu.data());
  EXPECT_TRUE(device.download(on_gpu.data(), on_gpu.size()) == values);
}

TEST_F(GpuRuntime, NeitherInheritsNorLeavesAnError) {
  void* data = nullptr;
  ASSERT_NE(cudaMalloc(&data, Index{1} << 50), cudaSuccess);
  cuda::Device device = open();
  EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
  EXPECT_THAT([&] { device.allocate(Index{1} << 50); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("lower --memory")));
  EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
}

TEST_F(GpuRuntime, RestoresTheCallersDevice) {
  const int callers = gpus.back().ordinal;
  ASSERT_EQ(cudaSetDevice(callers), cudaSuccess);
  int current = -1;
  {
    const cuda::Device device = open();
    cudaGetDevice(&current);
    EXPECT_EQ(current, gpus.front().ordinal);
  }
  cudaGetDevice(&current);
  EXPECT_EQ(current, callers);
}

}  // namespace
}  // namespace shardrun::test::runtime_test
