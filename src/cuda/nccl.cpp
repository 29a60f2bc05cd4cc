#include "cuda/nccl.hpp"

#include <cstring>
#include <thread>
#include <utility>

#include "cuda/check.hpp"
#include "runtime/stopwatch.hpp"

namespace shardrun::cuda {
namespace {

/// Every wait follows a barrier, so the peers are known to be in the same merge.
constexpr double kPatienceSeconds = 300;
constexpr const char* kRemedy = "run with NCCL_DEBUG=WARN to see why";

bool is_under_way(ncclResult_t status) {
  return status == ncclSuccess || status == ncclInProgress;
}

void require_under_way(ncclResult_t status) {
  if (!is_under_way(status)) fail("NCCL failed: {}; {}", ncclGetErrorString(status), kRemedy);
}

}  // namespace

Nccl::Nccl(Team& team, cudaStream_t stream) : team_(team), stream_(stream) {
  ncclUniqueId id{};
  if (team.is_root()) require_under_way(ncclGetUniqueId(&id));
  std::string bytes(id.internal, sizeof(id.internal));
  team.broadcast(bytes);
  std::memcpy(id.internal, bytes.data(), sizeof(id.internal));

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  guarded([&] {
    settle(ncclCommInitRankConfig(&communicator_, team.size(), id, team.rank(), &config));
  });
}

Nccl::~Nccl() {
  // Nothing is in flight. An orderly end would wait for ever for a rank that has died.
  if (communicator_ != nullptr) ncclCommAbort(communicator_);
}

void Nccl::guarded(const std::function<void()>& work) {
  try {
    team_.together(work);
  } catch (...) {
    if (communicator_ != nullptr) ncclCommAbort(std::exchange(communicator_, nullptr));
    throw;
  }
}

void Nccl::settle(ncclResult_t status, const std::function<bool()>& is_done) {
  require_under_way(status);
  for (const Stopwatch watch;; std::this_thread::yield()) {
    require_under_way(ncclCommGetAsyncError(communicator_, &status));
    require_under_way(status);
    if (status == ncclSuccess && is_done()) return;
    team_.poll();
    if (watch.seconds() > kPatienceSeconds) {
      fail("NCCL made no progress for {} seconds; {}", kPatienceSeconds, kRemedy);
    }
  }
}

void Nccl::in_step(const std::function<void()>& work) {
  if (is_in_step_) return work();
  check(cudaStreamSynchronize(stream_), "finish its work");  // Patience is for the merge alone.
  team_.barrier();
  is_in_step_ = true;  // An error leaves it so, but also closes the communicator.
  guarded(work);
  is_in_step_ = false;
}

void Nccl::run_group(const std::function<ncclResult_t()>& enqueue) {
  in_step([&] {
    require_under_way(ncclGroupStart());
    // A group that stays open would swallow this thread's later calls, on any communicator.
    const ncclResult_t enqueued = enqueue();
    const ncclResult_t ended = ncclGroupEnd();
    require_under_way(enqueued);
    settle(ended, [&] {
      const cudaError_t state = cudaStreamQuery(stream_);
      if (state != cudaErrorNotReady) check(state, "merge over NCCL");
      return state == cudaSuccess;
    });
  });
}

void Nccl::exchange(std::span<const std::byte> sent, int to, std::span<std::byte> received,
                    int from) {
  run_group([&] {
    const ncclResult_t status = to == Team::kNobody ? ncclSuccess
                                                    : ncclSend(sent.data(), sent.size(), ncclUint8,
                                                               to, communicator_, stream_);
    if (from == Team::kNobody || !is_under_way(status)) return status;
    return ncclRecv(received.data(), received.size(), ncclUint8, from, communicator_, stream_);
  });
}

void Nccl::sum(std::span<double> values) {
  run_group([&] {
    return ncclReduce(values.data(), values.data(), values.size(), ncclFloat64, ncclSum, 0,
                      communicator_, stream_);
  });
}

void Nccl::max(std::span<double> values) {
  run_group([&] {
    return ncclAllReduce(values.data(), values.data(), values.size(), ncclFloat64, ncclMax,
                         communicator_, stream_);
  });
}

}  // namespace shardrun::cuda
