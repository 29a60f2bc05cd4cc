#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "shardrun/error.hpp"

namespace shardrun {

class Channel;
class Transport;

/// The ranks of one run. Every rank calls each collective, in the same order, from one thread.
///
/// Collectives follow a binomial tree, in log₂R rounds each way. Only those that say so are
/// barriers. Any of them throws if a rank has failed within `together`, so none is left waiting.
class Team {
 public:
  static constexpr int kNobody = -1;

  /// This process alone, without MPI.
  Team();
  /// Collective, on an MPI_Comm. It is a template only so that this header needs no mpi.h.
  template <class Communicator>
    requires std::is_scalar_v<Communicator>
  explicit Team(Communicator communicator) : Team(std::as_bytes(std::span(&communicator, 1))) {}
  /// The same, from the bytes of an MPI_Comm, as another language has them.
  explicit Team(std::span<const std::byte> communicator);
  explicit Team(std::unique_ptr<Transport> transport);
  ~Team();
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool is_root() const { return rank_ == 0; }

  /// Counts its own lifetime as merging, unless an outer one already does.
  class Timer {
   public:
    explicit Timer(Team& team);
    ~Timer();
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;

   private:
    Team& team_;
    std::chrono::steady_clock::time_point start_;
  };
  /// The time so far in collectives, with the waits for other ranks.
  [[nodiscard]] double merge_seconds() const { return merge_seconds_; }

  /// Runs `work` on a team of the first `count` ranks, while the others wait.
  void on_first(int count, const std::function<void(Team&)>& work);

  /// Runs `work` on every rank, and ends in a barrier. If it throws on any, all throw the same
  /// Error.
  void together(const std::function<void()>& work);
  [[nodiscard]] bool is_within_together() const;
  /// Not a collective: throws if another rank has failed, which cuts long work short.
  void poll();
  /// Waits, asleep, for every rank.
  void barrier() { static_cast<void>(max(0)); }
  /// These two are barriers as well.
  [[nodiscard]] double max(double value);
  [[nodiscard]] double min(double value) { return -max(-value); }

  /// Gives every rank the root's string or vector.
  template <class Values>
  void broadcast(Values& values) {
    broadcast_bytes(std::as_bytes(std::span(values)), room_in(values));
  }
  /// The same, into memory of the right size.
  void broadcast_into(std::span<std::byte> bytes) {
    broadcast_bytes(bytes, [&](std::size_t /*bytes*/) { return bytes; });
  }

  /// Adds the other ranks' `values` to the root's. The rounding depends on the rank count.
  void sum(std::span<double> values);

  /// Not a collective: sends `values` to rank `to`, and returns what rank `from` sent here. Either
  /// may be kNobody.
  template <class T>
  std::vector<T> transfer(std::span<const T> values, int to, int from) {
    std::vector<T> received;
    transfer_bytes(std::as_bytes(values), to, from, room_in(received));
    return received;
  }

  /// Every rank's `values`, by rank, on the root; nothing elsewhere.
  template <class T>
  std::vector<std::vector<T>> gather(std::span<const T> values) {
    return gathered(values, false);
  }
  /// The same, on every rank.
  template <class T>
  std::vector<std::vector<T>> all_gather(std::span<const T> values) {
    return gathered(values, true);
  }
  std::vector<std::string> all_gather(const std::string& text);

  /// This rank's neighbours in the tree. The children are in order of rank.
  [[nodiscard]] int parent() const { return parent_; }
  [[nodiscard]] const std::vector<int>& children() const { return children_; }

  /// Walks a binomial tree towards the root. In each round, `step` gets the rank to send to and
  /// the next higher rank to receive from; either may be kNobody.
  void for_tree_rounds(const std::function<void(int to, int from)>& step) const;

  /// Leaves on the root all ranks' `partial`s, joined in rank order by `combine(into, other)`.
  template <class T, class Combine>
  void reduce(std::vector<T>& partial, Combine&& combine) {
    const Timer timer(*this);
    for (const int child : children_) combine(partial, transfer<T>({}, kNobody, child));
    if (!is_root()) transfer<T>(partial, parent_, kNobody);
  }
  /// The same, on every rank. All get the same bits, whenever their messages arrive.
  template <class T, class Combine>
  void all_reduce(std::vector<T>& partial, Combine&& combine) {
    reduce(partial, combine);
    broadcast(partial);
  }

  /// Collective, for the runtime: a transport among the first `count` ranks, apart from the team's.
  std::unique_ptr<Transport> split(int count);

 private:
  using Allocate = std::function<std::span<std::byte>(std::size_t bytes)>;

  template <class Values>
  static Allocate room_in(Values& values) {
    return [&values](std::size_t bytes) {
      values.resize(bytes / sizeof(typename Values::value_type));
      return std::as_writable_bytes(std::span(values));
    };
  }

  template <class T>
  std::vector<std::vector<T>> gathered(std::span<const T> values, bool on_all) {
    std::vector<std::vector<T>> all;
    gather_bytes(std::as_bytes(values), on_all, [&](std::span<const std::byte> bytes) {
      std::copy(bytes.begin(), bytes.end(), room_in(all.emplace_back())(bytes.size()).begin());
    });
    return all;
  }

  void broadcast_bytes(std::span<const std::byte> bytes, const Allocate& allocate);
  void transfer_bytes(std::span<const std::byte> bytes, int to, int from, const Allocate& allocate);
  void gather_bytes(std::span<const std::byte> bytes, bool on_all,
                    const std::function<void(std::span<const std::byte>)>& take);

  std::unique_ptr<Channel> channel_;
  int rank_ = 0;
  int size_ = 1;
  int parent_ = kNobody;
  std::vector<int> children_;
  int timers_ = 0;
  double merge_seconds_ = 0;
};

}  // namespace shardrun
