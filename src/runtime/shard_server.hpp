// How a rank reads what lies in another's memory.
//
// Jobs divide their inputs by blocks, which need not match the rows that each rank has brought. So
// while a call lasts, each rank has a thread that answers the others' requests for elements.
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "comm/transport.hpp"
#include "shardrun/array.hpp"
#include "shardrun/team.hpp"

namespace shardrun {

class ShardServer {
 public:
  /// Collective.
  explicit ShardServer(Team& team);

  /// The number by which other ranks ask for `array`, for as long as it lives.
  Index offer(const std::shared_ptr<const Array>& array);
  /// For any thread: copies elements of an array that `rank` has offered, in their stored type.
  void fetch(int rank, Index offer, Range elements, std::span<std::byte> to);

  /// Every rank must be sure to come to both. Nested calls have one `end_call`, which is
  /// collective.
  void begin_call();
  void end_call();
  [[nodiscard]] bool is_in_call() const { return is_in_call_; }
  /// Counts the calls that have begun.
  [[nodiscard]] Index call_number() const { return calls_; }

 private:
  void serve(const std::stop_token& stop);
  void answer(int rank);

  std::unique_ptr<Transport> transport_;
  std::atomic<Index> calls_ = 0;
  /// One fetch at a time, so that an answer needs no address.
  std::mutex fetch_mutex_;
  std::atomic<bool> is_in_call_ = false;

  /// It guards the next three members. The thread holds it while it calls MPI.
  std::mutex mutex_;
  bool serves_ = false;
  std::map<Index, std::weak_ptr<const Array>> offers_;
  Index offer_count_ = 0;
  std::condition_variable_any woken_;
  std::jthread thread_;
};

}  // namespace shardrun
