#pragma once

#include <array>

#include "shardrun/cuda/device.hpp"

namespace shardrun::cuda {

/// For work whose inputs and results both live on the host. Batches pass through two pinned
/// buffers, so that the host packs one and unpacks another while the GPU computes.
class Pipeline {
 public:
  struct Steps {
    /// Returns how many bytes it has written.
    std::function<Index(Range batch, std::byte* packed)> pack;
    /// Launches the kernels, and returns where they leave their results.
    std::function<std::span<const std::byte>(Range batch, std::byte* on_gpu)> enqueue;
    std::function<void(Range batch, const std::byte* results)> unpack;
  };

  /// `bytes` suffice for a batch's inputs, and for its results.
  Pipeline(Device& device, Index bytes) : device_(&device), on_gpu_(device, bytes) {}

  void run(Range items, Index batch_length, const Steps& steps);

 private:
  struct Pinned;

  Device* device_;
  DeviceArray<std::byte> on_gpu_;
  /// Pinning is slow, so each is made when it is first needed.
  std::array<std::shared_ptr<Pinned>, 2> buffers_;
};

}  // namespace shardrun::cuda
