#include "cuda/check.hpp"
#include "shardrun/cuda/device.hpp"

namespace shardrun::cuda {

struct PinnedBuffer::State {
  cudaStream_t stream;
  cudaEvent_t copied = nullptr;
  void* data = nullptr;

  ~State() {
    if (copied == nullptr) return;
    cudaEventSynchronize(copied);
    cudaEventDestroy(copied);
    if (data != nullptr) cudaFreeHost(data);
  }

  void copy(void* to, const void* from, std::size_t bytes) const {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy data");
    check(cudaEventRecord(copied, stream), "mark a stream");
  }
};

PinnedBuffer::PinnedBuffer(Device& device, Index bytes)
    : state_(std::make_shared<State>(device.stream())) {
  check(cudaEventCreateWithFlags(&state_->copied, cudaEventDisableTiming), "create an event");
  check(cudaMallocHost(&state_->data, bytes), "pin host memory");
}

void* PinnedBuffer::when_free() const {
  check(cudaEventSynchronize(state_->copied), "finish its work");
  return state_->data;
}

void PinnedBuffer::send(std::span<std::byte> to) const {
  state_->copy(to.data(), state_->data, to.size());
}

void PinnedBuffer::fetch(std::span<const std::byte> from) const {
  state_->copy(state_->data, from.data(), from.size());
}

}  // namespace shardrun::cuda
