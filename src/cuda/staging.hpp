#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "shardrun/cuda/device.hpp"

namespace shardrun::cuda {

/// Pinned buffers and a stream of their own, through which uploads pass while the card computes.
class Staging {
 public:
  static constexpr Index kBufferBytes = 2 * kMiB;

  Staging(int ordinal, cudaStream_t work, int threads);
  ~Staging();
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  [[nodiscard]] int threads() const { return threads_; }
  /// Later copies wait for the work so far, which may still read their destination.
  void follow_work() const { order(work_, copies_); }
  /// Later work waits for the copies so far.
  void precede_work() const { order(copies_, work_); }
  /// For any thread: fills a free buffer with these `bytes` of `to`, and starts its copy.
  void send(std::span<std::byte> to, Range bytes, const Fill& fill);

 private:
  struct Pinned {
    void* data = nullptr;
    cudaEvent_t copied = nullptr;
  };

  void order(cudaStream_t first, cudaStream_t second) const;
  Pinned take();
  void give_back(Pinned buffer) noexcept;

  int ordinal_;
  int threads_;
  cudaStream_t work_;
  cudaStream_t copies_ = nullptr;
  cudaEvent_t mark_ = nullptr;
  std::mutex mutex_;
  std::condition_variable returned_;
  std::deque<Pinned> free_;
};

}  // namespace shardrun::cuda
