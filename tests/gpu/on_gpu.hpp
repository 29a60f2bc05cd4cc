#pragma once

#include <gtest/gtest.h>

#include "runtime/gpu_module.hpp"
#include "shardrun/cuda/device.hpp"

namespace shardrun::test {

/// A test that opens the first GPU, and is skipped without one.
class OnGpu : public testing::Test {
 protected:
  void SetUp() override {
    try {
      gpus = gpu_module().gpus();
    } catch (const Error& error) {
      GTEST_SKIP() << "skipped: no GPU (" << error.what() << ")";
    }
    if (gpus.empty()) GTEST_SKIP() << "skipped: no GPU";
  }

  cuda::Device open() { return {gpus.front(), alone, 3}; }

  std::vector<GpuInfo> gpus;
  Team alone;
};

}  // namespace shardrun::test
