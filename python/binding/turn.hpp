#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <utility>
#include <vector>

#include "shardrun/session.hpp"

namespace shardrun::python {

/// Whose turn it is to use a session. The session has a lock of its own, but a thread that waited
/// for that could not hear Ctrl-C. Use it without the GIL.
class Turn {
 public:
  bool try_take(std::chrono::duration<double> patience) {
    if (mutex_.try_lock() || mutex_.try_lock_for(patience)) {
      holder_ = getpid();
      return true;
    }
    if (holder_ != 0 && holder_ != getpid())
      fail("this process was forked while another thread was in a call; start it with spawn");
    return false;
  }

  void give_back() {
    std::unique_lock lock(discarded_mutex_);
    auto discarded = std::exchange(discarded_, {});
    lock.unlock();
    discarded.clear();
    holder_ = 0;
    mutex_.unlock();
  }

  /// Ending a job needs the turn. If a call is under way, that happens after it.
  void discard(PreparedJob job) {
    std::unique_lock lock(discarded_mutex_);
    discarded_.push_back(std::move(job));
    lock.unlock();
    if (mutex_.try_lock()) give_back();
  }

 private:
  std::timed_mutex mutex_;
  std::atomic<pid_t> holder_ = 0;
  std::mutex discarded_mutex_;
  std::vector<PreparedJob> discarded_;
};

}  // namespace shardrun::python
