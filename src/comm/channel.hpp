// Messages between ranks, and how all ranks leave them when one fails.
//
// A rank that fails sends an alarm to log₂R others, and each rank passes it on in the same way.
// Every wait listens for alarms, so a collective needs no messages but its own. The ranks then
// agree on one error and discard what is in flight, which leaves the channel ready for more work.
//
// Ranks do not run in step, so an alarm can reach one that is still in earlier work. Each rank
// therefore counts stages: a new one starts at each scope and after each barrier. An alarm carries
// its stage, and a rank acts on it only once it has got that far.
#pragma once

#include <exception>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "comm/transport.hpp"
#include "shardrun/error.hpp"

namespace shardrun {

class Channel {
 public:
  static constexpr int kNobody = -1;
  /// Gives the room for a message of this many bytes.
  using Allocate = std::function<std::span<std::byte>(std::size_t bytes)>;

  /// With no transport it is this process alone.
  explicit Channel(std::unique_ptr<Transport> transport);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  /// For MPI's own collectives, which hear no alarm and so must follow a barrier.
  [[nodiscard]] Transport& transport() const { return *transport_; }

  /// Sends `bytes` to each rank in `to`, while it receives one message from `from`.
  void exchange(std::span<const std::byte> bytes, std::span<const int> to, int from = kNobody,
                const Allocate& allocate = {});
  /// A barrier, which also finds the largest of the ranks' values.
  double barrier(double value = 0);
  /// Runs `work` and then a barrier. If it throws on any rank, all throw the same Error.
  void scope(const std::function<void()>& work);
  [[nodiscard]] bool is_in_scope() const { return !scopes_.empty(); }
  /// Throws if another rank has failed.
  void poll();

 private:
  static constexpr Index kNever = std::numeric_limits<Index>::max();

  void post(std::span<const std::byte> bytes, int to, int tag);
  /// Whether all that was posted has gone.
  bool progress();
  void wait_until(const std::function<bool()>& is_done);
  void receive(int from, const Allocate& allocate);
  void receive_into(std::span<std::byte> room, int from, int tag);
  bool is_alarmed();

  void agree_on_error(const std::exception_ptr& own);
  Index all_reduce(Index value, Transport::Reduction reduction,
                   const std::function<void()>& meanwhile);
  void discard_messages();
  [[noreturn]] void unwind();

  std::unique_ptr<Transport> transport_;
  int rank_ = 0;
  int size_ = 1;
  std::vector<Transport::Request> sends_;
  /// Whether a long message is being sent, and whether a receiver has started on it.
  bool sends_long_ = false;
  bool is_busy_ = false;
  /// The messages sent less those received. Over all ranks, it counts those in flight.
  Index balance_ = 0;

  Index stage_ = 0;
  /// The first stage of each open scope.
  std::vector<Index> scopes_;
  Index alarm_stage_ = kNever;
  /// The agreed error, until it has been thrown.
  std::optional<Error> verdict_;
  Index failed_stage_ = 0;
};

}  // namespace shardrun
