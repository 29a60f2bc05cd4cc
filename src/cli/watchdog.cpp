#include "cli/watchdog.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>

#include "cli/signals.hpp"
#include "comm/backoff.hpp"
#include "io/file.hpp"
#include "runtime/stopwatch.hpp"

namespace shardrun::cli {
namespace {

/// A heartbeat holds its sender's host name, and the farewell is empty.
constexpr int kHeartbeatTag = 7;
constexpr double kWarningSeconds = 30;

std::string receive_heartbeat(Transport& ranks, const Transport::Envelope& message) {
  std::string name(message.bytes, '\0');
  finish(ranks, ranks.receive(std::as_writable_bytes(std::span(name)), message.from, message.tag));
  return name;
}

}  // namespace

Watchdog::Watchdog(double limit_seconds)
    : limit_(limit_seconds),
      own_host_(host_name()),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void Watchdog::join_ring(Transport& ranks) {
  ranks_ = &ranks;
  previous_ = (ranks.rank() + ranks.size() - 1) % ranks.size();
  next_ = (ranks.rank() + 1) % ranks.size();
  const bool can_watch = mpi().allows_threads();
  if (can_watch) exchange_heartbeats();
  phase_ = can_watch ? Phase::InRing : Phase::Unwatched;
}

void Watchdog::leave_ring() {
  const std::scoped_lock turn(mpi().turn());
  if (phase_.exchange(Phase::Ending) != Phase::InRing) return;
  // MPI may end only once every message has been received.
  const auto farewell = ranks_->send({}, next_, kHeartbeatTag, false);
  for (const Backoff backoff;; backoff.pause()) {
    const auto message = ranks_->probe(previous_, kHeartbeatTag);
    if (message && receive_heartbeat(*ranks_, *message).empty()) break;
  }
  finish(*ranks_, *heartbeat_);
  finish(*ranks_, farewell);
}

bool Watchdog::exchange_heartbeats() {
  if (!heartbeat_ || ranks_->is_complete(*heartbeat_))
    heartbeat_ = ranks_->send(std::as_bytes(std::span(own_host_)), next_, kHeartbeatTag, false);
  bool is_heard = false;
  // MPI takes in new messages while it looks, so the first look may miss one.
  for (int misses = 0; misses < 8;) {
    const auto message = ranks_->probe(previous_, kHeartbeatTag);
    is_heard = is_heard || message;
    // The farewell is left for `leave_ring`.
    if (message && message->bytes > 0) {
      previous_host_ = receive_heartbeat(*ranks_, *message);
    } else {
      ++misses;
    }
  }
  return is_heard;
}

std::string Watchdog::awaited() const {
  if (phase_ == Phase::Starting) return "some rank that has not yet joined MPI";
  if (phase_ == Phase::Ending) return "some rank that has not yet left MPI";
  return fmt::format("rank {}{}{}", previous_, previous_host_.empty() ? "" : " on ",
                     previous_host_);
}

void Watchdog::watch(const std::stop_token& stop) {
  const std::chrono::duration<double> tick(std::min(limit_ / 20, 1.0));
  std::mutex sleep_mutex;
  std::unique_lock sleeping(sleep_mutex);
  std::condition_variable_any sleeper;
  Phase phase = phase_;
  bool has_warned = false;
  for (double silence = 0; silence < limit_;) {
    const Stopwatch watch;
    if (sleeper.wait_for(sleeping, stop, tick, [&] { return stop.stop_requested(); })) return;
    bool is_heard = phase_ == Phase::Unwatched || std::exchange(phase, phase_) != phase_;
    if (phase == Phase::InRing) {
      const std::unique_lock turn(mpi().turn(), tick);
      if (turn && phase_ == Phase::InRing) is_heard = exchange_heartbeats() || is_heard;
    }
    // A longer gap is this process's own, as when the whole job was suspended.
    silence = is_heard ? 0 : silence + std::min(watch.seconds(), 2 * tick.count());
    const bool warns = silence >= std::min(limit_ / 2, kWarningSeconds);
    if (!std::exchange(has_warned, warns) && warns) {
      fmt::print(stderr, "shardrun: waiting for {}, silent for {:.0f} s; giving up at {:g} s\n",
                 awaited(), silence, limit_);
    }
  }
  fmt::print(
      stderr,
      "shardrun: error: no word from {} for {:g} s; check its host and the network, or raise "
      "--rank-timeout\n",
      awaited(), limit_);
  alarm(10);  // What follows may hang too, if the network is down.
  remove_unfinished_folder();
  if (phase_ == Phase::InRing && mpi().turn().try_lock_for(tick)) mpi().abort();
  _exit(1);
}

}  // namespace shardrun::cli
