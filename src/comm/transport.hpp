// The few MPI calls that the project makes. They are in a module that is loaded on first use, so a
// lone process needs no MPI.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "shardrun/portable.hpp"

namespace shardrun {

/// A communicator of its own. Any thread may call it, because the calls take turns.
class Transport {
 public:
  static constexpr int kAny = -1;
  /// An operation under way. Its memory must stay as it is until `is_complete`.
  enum class Request : std::uint64_t {};
  enum class Reduction : std::uint8_t { Min, Max, Sum };
  struct Envelope {
    int from;
    int tag;
    Index bytes;
  };

  virtual ~Transport() = default;
  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;

  /// With `waits`, it is complete only once the receiver has started on it.
  virtual Request send(std::span<const std::byte> bytes, int to, int tag, bool waits) = 0;
  virtual Request receive(std::span<std::byte> room, int from, int tag) = 0;
  virtual std::optional<Envelope> probe(int from, int tag) = 0;
  /// Once it has returned true, the request is gone.
  virtual bool is_complete(Request request) = 0;

  // The collectives. They hear no alarm, so all ranks must be sure to come.
  virtual Request all_reduce(Index& value, Reduction reduction) = 0;
  virtual Request broadcast(std::span<std::byte> bytes, int from) = 0;
  /// Into rank 0's values.
  virtual Request sum(std::span<double> values) = 0;
  /// A new transport among the first `count` ranks; null on the others.
  virtual std::unique_ptr<Transport> first(int count) = 0;
};

class Mpi {
 public:
  virtual ~Mpi() = default;
  /// For the command. Returns a transport among all ranks.
  [[nodiscard]] virtual std::unique_ptr<Transport> initialise() const = 0;
  virtual void finalise() const = 0;
  virtual void abort() const = 0;

  /// Collective: a duplicate of the MPI_Comm at `communicator`; null for MPI_COMM_NULL.
  [[nodiscard]] virtual std::unique_ptr<Transport> connect(
      std::span<const std::byte> communicator) const = 0;
  /// Whether MPI may be called from other threads than the one that initialised it.
  [[nodiscard]] virtual bool allows_threads() const = 0;
  /// What every call holds. A caller that must not wait for ever can try it first.
  [[nodiscard]] virtual std::recursive_timed_mutex& turn() const = 0;
  /// The first line of the library's own description.
  [[nodiscard]] virtual std::string version() const = 0;
};

extern "C" const Mpi* shardrun_mpi();
/// Loads the module, or fails with the reason.
const Mpi& mpi();

}  // namespace shardrun
