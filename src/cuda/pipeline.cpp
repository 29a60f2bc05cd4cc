#include "cuda/pipeline.hpp"

#include "cuda/check.hpp"

namespace shardrun::cuda {

struct Pipeline::Pinned {
  cudaEvent_t copied = nullptr;
  void* data = nullptr;

  ~Pinned() {
    if (copied == nullptr) return;
    cudaEventSynchronize(copied);
    cudaEventDestroy(copied);
    if (data != nullptr) cudaFreeHost(data);
  }

  [[nodiscard]] std::byte* when_free() const {
    check(cudaEventSynchronize(copied), "finish its work");
    return static_cast<std::byte*>(data);
  }

  void copy(void* to, const void* from, std::size_t bytes, cudaStream_t stream) const {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy data");
    check(cudaEventRecord(copied, stream), "mark a stream");
  }
};

void Pipeline::run(Range items, Index batch_length, const Steps& steps) {
  Range under_way;
  int turn = 0;
  const auto unpack = [&] {
    if (!under_way.empty()) steps.unpack(under_way, buffers_[1 - turn]->when_free());
  };
  for_pieces(items, batch_length, [&](Range batch) {
    if (!buffers_[turn]) {
      auto made = std::make_shared<Pinned>();
      check(cudaEventCreateWithFlags(&made->copied, cudaEventDisableTiming), "create an event");
      check(cudaMallocHost(&made->data, on_gpu_.size()), "pin host memory");
      buffers_[turn] = made;
    }
    const Pinned& buffer = *buffers_[turn];
    const Index bytes = steps.pack(batch, buffer.when_free());
    buffer.copy(on_gpu_.data(), buffer.data, bytes, device_->stream());
    const auto results = steps.enqueue(batch, on_gpu_.data());
    buffer.copy(buffer.data, results.data(), results.size(), device_->stream());
    unpack();
    under_way = batch;
    turn = 1 - turn;
  });
  unpack();
}

}  // namespace shardrun::cuda
