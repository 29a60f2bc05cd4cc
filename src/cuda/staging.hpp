#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "shardrun/cuda/device.hpp"

namespace shardrun::cuda {

/// Pinned buffers, and a stream for each direction, through which data passes while the GPU
/// computes.
class Staging {
 public:
  static constexpr Index kBufferBytes = 2 * kMiB;
  /// The host must wait for each buffer of a download, so a long one takes two of this size.
  static constexpr Index kLongBufferBytes = 16 * kMiB;

  Staging(int ordinal, cudaStream_t work, int threads);
  ~Staging();
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  [[nodiscard]] int ordinal() const { return ordinal_; }
  [[nodiscard]] int threads() const { return threads_; }
  [[nodiscard]] cudaStream_t work() const { return work_; }
  [[nodiscard]] cudaStream_t stream_for(cudaMemcpyKind kind) const {
    return kind == cudaMemcpyHostToDevice ? uploads_ : downloads_;
  }
  /// What is put on `second` from now on waits for what is on `first`.
  void order(cudaStream_t first, cudaStream_t second) const;
  /// For any thread: moves at most one buffer, these `bytes` of `on_device`, on `stream`. An upload
  /// has only started when this returns.
  void copy(cudaMemcpyKind kind, std::byte* on_device, Range bytes, const Chunks& chunks,
            cudaStream_t stream);

 private:
  struct Pinned {
    void* data = nullptr;
    cudaEvent_t copied = nullptr;
  };

  struct Pool {
    Index buffer_bytes;
    /// Pinning is slow, so a buffer is made only when all others are busy.
    int unmade;
    /// Oldest first. The last upload from one may still be under way.
    std::deque<Pinned> free{};
  };

  Pinned take(Pool& pool);
  void give_back(Pool& pool, Pinned buffer) noexcept;

  int ordinal_;
  int threads_;
  Pool short_;
  Pool long_{kLongBufferBytes, 2};
  cudaStream_t work_;
  cudaStream_t uploads_ = nullptr;
  cudaStream_t downloads_ = nullptr;
  cudaEvent_t mark_ = nullptr;
  std::mutex mutex_;
  std::condition_variable returned_;
};

}  // namespace shardrun::cuda
