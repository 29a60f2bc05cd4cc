#include "cli/watchdog.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>

#include "cli/signals.hpp"
#include "comm/mpi_turn.hpp"
#include "io/file.hpp"
#include "runtime/stopwatch.hpp"

namespace shardrun::cli {
namespace {

/// A heartbeat holds its sender's host name, and the farewell is empty.
constexpr int kHeartbeatTag = 7;
constexpr int kLongestHostName = 256;
constexpr double kWarningSeconds = 30;

std::string receive_heartbeat(int sender) {
  std::array<char, kLongestHostName + 1> name{};
  MPI_Recv(name.data(), kLongestHostName, MPI_CHAR, sender, kHeartbeatTag, MPI_COMM_WORLD,
           MPI_STATUS_IGNORE);
  return name.data();
}

}  // namespace

Watchdog::Watchdog(double limit_seconds)
    : limit_(limit_seconds),
      own_host_(host_name()),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void Watchdog::join_ring() {
  int rank = 0;
  int size = 0;
  int threading = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Query_thread(&threading);
  previous_ = (rank + size - 1) % size;
  next_ = (rank + 1) % size;
  const bool can_watch = threading >= MPI_THREAD_SERIALIZED;
  if (can_watch) exchange_heartbeats();
  phase_ = can_watch ? Phase::InRing : Phase::Unwatched;
}

void Watchdog::leave_ring() {
  const std::scoped_lock turn(mpi_turn);
  if (phase_.exchange(Phase::Ending) != Phase::InRing) return;
  // MPI may end only once every message has been received.
  std::array<MPI_Request, 2> sends{heartbeat_};
  MPI_Isend(nullptr, 0, MPI_CHAR, next_, kHeartbeatTag, MPI_COMM_WORLD, &sends[1]);
  while (!receive_heartbeat(previous_).empty()) {
  }
  MPI_Waitall(sends.size(), sends.data(), MPI_STATUSES_IGNORE);
}

bool Watchdog::exchange_heartbeats() {
  int is_ready = 0;
  MPI_Test(&heartbeat_, &is_ready, MPI_STATUS_IGNORE);
  if (is_ready != 0) {
    MPI_Isend(own_host_.data(), static_cast<int>(own_host_.size()), MPI_CHAR, next_, kHeartbeatTag,
              MPI_COMM_WORLD, &heartbeat_);
  }
  bool is_heard = false;
  // MPI takes in new messages while it looks, so the first look may miss one.
  for (int misses = 0; misses < 8;) {
    MPI_Status status{};
    int length = 0;
    MPI_Iprobe(previous_, kHeartbeatTag, MPI_COMM_WORLD, &is_ready, &status);
    if (is_ready != 0) MPI_Get_count(&status, MPI_CHAR, &length);
    // The farewell is left for `leave_ring`.
    if (length > 0) previous_host_ = receive_heartbeat(previous_);
    is_heard = is_heard || is_ready != 0;
    misses += length > 0 ? 0 : 1;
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
      const std::unique_lock turn(mpi_turn, tick);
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
  if (phase_ == Phase::InRing && mpi_turn.try_lock_for(tick)) MPI_Abort(MPI_COMM_WORLD, 1);
  _exit(1);
}

}  // namespace shardrun::cli
