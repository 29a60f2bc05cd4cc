#include "comm/backoff.hpp"

#include <algorithm>
#include <thread>

namespace shardrun {

void Backoff::pause(bool is_busy) const {
  using namespace std::chrono_literals;
  const auto waited = std::chrono::steady_clock::now() - start_;
  if (is_busy || waited < 1ms) return std::this_thread::yield();
  std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 32, 1ms));
}

}  // namespace shardrun
