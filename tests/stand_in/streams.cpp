// Streams, events and pinned memory. A copy from pinned memory happens as late as CUDA allows, so
// that a missing wait gives a wrong result.
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>

#include "stand_in/card_memory.hpp"

using stand_in::is_on_card;
using stand_in::require;

struct CUstream_st {  // NOLINT(readability-identifier-naming): CUDA's name
  struct Copy {
    void* to;
    const void* from;
    std::size_t bytes;
  };
  std::deque<Copy> pending;
  std::size_t done = 0;

  void run_until(std::size_t count) {
    for (; done < count; ++done, pending.pop_front()) {
      const Copy& copy = pending.front();
      require(is_on_card(copy.to, copy.bytes), "a copy's destination outlives it");
      std::memcpy(copy.to, copy.from, copy.bytes);
    }
  }
};

struct CUevent_st {  // NOLINT(readability-identifier-naming): CUDA's name
  cudaStream_t stream = nullptr;
  std::size_t count = 0;
};

namespace {

std::mutex stream_mutex;
std::map<const void*, std::size_t> pinned;

}  // namespace

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned int /*flags*/) {
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  cudaStreamSynchronize(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::scoped_lock lock(stream_mutex);
  stream->run_until(stream->done + stream->pending.size());
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t /*stream*/) {
  static bool is_ready = true;
  is_ready = !is_ready;
  return is_ready ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned int /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::scoped_lock lock(stream_mutex);
  *event = {stream, stream->done + stream->pending.size()};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const std::scoped_lock lock(stream_mutex);
  if (event->stream != nullptr) event->stream->run_until(event->count);
  return cudaSuccess;
}

/// The host runs kernels at once, so their stream's wait cannot be put off.
cudaError_t cudaStreamWaitEvent(cudaStream_t /*stream*/, cudaEvent_t event,
                                unsigned int /*flags*/) {
  return cudaEventSynchronize(event);
}

cudaError_t cudaMallocHost(void** data, std::size_t size) {
  const std::scoped_lock lock(stream_mutex);
  *data = std::malloc(size);
  pinned[*data] = size;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* data) {
  const std::scoped_lock lock(stream_mutex);
  require(pinned.erase(data) == 1, "only pinned memory is freed as such");
  std::free(data);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, std::size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  require(is_on_card(dst, count) == (kind != cudaMemcpyDeviceToHost) &&
              is_on_card(src, count) == (kind != cudaMemcpyHostToDevice),
          "a copy's pointers match its direction");
  const std::scoped_lock lock(stream_mutex);
  if (pinned.contains(src)) {
    require(count <= pinned[src], "a copy stays within its pinned buffer");
    stream->pending.push_back({dst, src, count});
  } else {
    std::memcpy(dst, src, count);
  }
  return cudaSuccess;
}
