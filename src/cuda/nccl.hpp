#pragma once

#include <nccl.h>

#include <functional>
#include <span>

#include "shardrun/team.hpp"

namespace shardrun::cuda {

/// A communicator that never blocks inside NCCL, so that a failed peer cannot hang this rank.
///
/// Aborting it may wait for the node's other ranks to do the same. So after an error it must be
/// destroyed only once every rank knows: see `with_placement`.
class Nccl {
 public:
  /// Collective.
  Nccl(Team& team, cudaStream_t stream);
  ~Nccl();
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;

  /// False once an error has aborted it, which happens on all ranks at once.
  [[nodiscard]] bool is_open() const { return communicator_ != nullptr; }
  /// Collective: runs `work` between two barriers, which the calls within it then do without.
  void in_step(const std::function<void()>& work);

  /// See Device. They are over when they return.
  void exchange(std::span<const std::byte> sent, int to, std::span<std::byte> received, int from);
  void sum(std::span<double> values);
  void max(std::span<double> values);

 private:
  void run_group(const std::function<ncclResult_t()>& enqueue);
  /// Collective: if `work` throws on any rank, all learn of it and then abort the communicator.
  void guarded(const std::function<void()>& work);
  /// Waits for a call that returned `status`, and then until `is_done`.
  void settle(ncclResult_t status, const std::function<bool()>& is_done = [] { return true; });

  Team& team_;
  cudaStream_t stream_;
  ncclComm_t communicator_ = nullptr;
  bool is_in_step_ = false;
};

}  // namespace shardrun::cuda
