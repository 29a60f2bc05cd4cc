#pragma once

#include <mpi.h>

#include <chrono>
#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "shardrun/error.hpp"

namespace shardrun {

/// The ranks of one run. Every rank calls each collective, in the same order, from one thread.
///
/// A collective opens with a roll call. A rank that has thrown answers it from `together` with
/// its error, so all ranks leave with the same error and none is left waiting.
class Team {
 public:
  static constexpr int kNobody = -1;

  /// With MPI_COMM_NULL the team is this process alone, and MPI need not be initialised.
  explicit Team(MPI_Comm communicator = MPI_COMM_NULL);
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
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  };
  /// The time so far in collectives, with the waits for other ranks.
  [[nodiscard]] double merge_seconds() const { return merge_seconds_; }

  /// Runs `work` on a team of the first `count` ranks, while the others wait.
  void on_first(int count, const std::function<void(Team&)>& work);

  /// Runs `work` on every rank. If it throws on any, all throw the same Error.
  void together(const std::function<void()>& work);
  /// Not a collective: throws if another rank has failed, which cuts long work short.
  void poll();
  /// Waits, asleep, for every rank.
  void roll_call();

  void broadcast(std::string& text);
  template <class T>
  void broadcast(std::vector<T>& values) {
    values.resize(
        static_cast<std::size_t>(max(is_root() ? static_cast<double>(values.size()) : 0)));
    broadcast_bytes(std::as_writable_bytes(std::span(values)));
  }
  [[nodiscard]] double max(double value);
  [[nodiscard]] double min(double value) { return -max(-value); }

  /// Adds the other ranks' `values` to the root's. The rounding depends on the rank count.
  void sum(std::span<double> values);

  /// A list of senders that holds just `rank`, or nobody.
  static std::vector<int> only(int rank) { return std::vector<int>(rank == kNobody ? 0 : 1, rank); }

  /// Sends `values` to rank `to`, and returns what each rank in `from` sent here.
  template <class T>
  std::vector<std::vector<T>> transfer(std::span<const T> values, int to,
                                       const std::vector<int>& from) {
    std::vector<std::vector<T>> received(from.size());
    transfer_bytes(std::as_bytes(values), to, from, [&](std::size_t sender, std::size_t bytes) {
      received[sender].resize(bytes / sizeof(T));
      return std::as_writable_bytes(std::span(received[sender]));
    });
    return received;
  }

  /// Every rank's `values`, by rank, on the root; nothing elsewhere.
  template <class T>
  std::vector<std::vector<T>> gather(std::span<const T> values) {
    auto all = transfer(values, is_root() ? kNobody : 0, others_for_root());
    if (is_root()) all.emplace(all.begin(), values.begin(), values.end());
    return all;
  }

  /// Every rank's `text`, by rank, on every rank. For short descriptions, not results.
  std::vector<std::string> all_gather(const std::string& text);

  /// Walks a binomial tree towards the root. In each round, `step` gets the rank to send to and
  /// the next higher rank to receive from; either may be kNobody.
  void for_tree_rounds(const std::function<void(int to, int from)>& step) const;

  /// Leaves on the root all ranks' `partial`s, joined in rank order by `combine(into, other)`.
  template <class T, class Combine>
  void reduce(std::vector<T>& partial, Combine&& combine) {
    const Timer timer(*this);
    for_tree_rounds([&](int to, int from) {
      for (const auto& other : transfer<T>(partial, to, only(from))) combine(partial, other);
    });
  }

 private:
  using Allocate = std::function<std::span<std::byte>(std::size_t sender, std::size_t bytes)>;

  void broadcast_bytes(std::span<std::byte> bytes);
  void transfer_bytes(std::span<const std::byte> bytes, int to, const std::vector<int>& from,
                      const Allocate& allocate);
  [[nodiscard]] std::vector<int> others_for_root() const;
  void answer_roll_call(const Error* own);

  MPI_Comm communicator_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  int timers_ = 0;
  double merge_seconds_ = 0;
};

}  // namespace shardrun
