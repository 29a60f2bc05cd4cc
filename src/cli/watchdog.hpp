#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <thread>

#include "comm/transport.hpp"

namespace shardrun::cli {

/// Ends the run when another rank has been silent for too long. Each rank's thread sends a
/// heartbeat to the next rank in a ring, whatever the rank is busy with, so a slow rank is never
/// given up on.
class Watchdog {
 public:
  /// Until `join_ring`, it counts the time that MPI takes to start.
  explicit Watchdog(double limit_seconds);

  /// `ranks` is for the heartbeats alone.
  void join_ring(Transport& ranks);
  /// Collective. From then on it counts the time that MPI takes to end.
  void leave_ring();

 private:
  enum class Phase : std::uint8_t { Starting, InRing, Unwatched, Ending };

  void watch(const std::stop_token& stop);
  /// Whether the rank before this one has been heard.
  bool exchange_heartbeats();
  [[nodiscard]] std::string awaited() const;

  double limit_;
  std::atomic<Phase> phase_ = Phase::Starting;
  int previous_ = 0;
  int next_ = 0;
  std::string own_host_;
  std::string previous_host_;
  Transport* ranks_ = nullptr;
  std::optional<Transport::Request> heartbeat_;
  std::jthread thread_;
};

}  // namespace shardrun::cli
