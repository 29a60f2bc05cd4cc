#pragma once

#include <chrono>

#include "comm/transport.hpp"

namespace shardrun {

/// The pauses of one wait for other ranks. MPI's own waits spin, which would take a core from the
/// ranks that still compute.
class Backoff {
 public:
  /// Yields at first, and sleeps for longer as the wait goes on. With `is_busy` it never sleeps,
  /// because a transfer under way needs both ends awake.
  void pause(bool is_busy = false) const;

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// For a transfer that both ends have begun.
inline void finish(Transport& transport, Transport::Request request) {
  for (const Backoff backoff; !transport.is_complete(request);) backoff.pause(true);
}

}  // namespace shardrun
