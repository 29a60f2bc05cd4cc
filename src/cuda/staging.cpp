#include "cuda/staging.hpp"

#include <future>

#include "cuda/check.hpp"

namespace shardrun::cuda {

// With two threads, one copies on the host while the other's buffer crosses the bus.
Staging::Staging(int ordinal, cudaStream_t work, int threads)
    : ordinal_(ordinal), threads_(std::clamp(threads, 2, 12)), unmade_(2 * threads_), work_(work) {
  for (cudaStream_t* stream : {&uploads_, &downloads_})
    check(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking), "create a stream");
  check(cudaEventCreateWithFlags(&mark_, cudaEventDisableTiming), "create an event");
}

Staging::~Staging() {
  for (cudaStream_t stream : {uploads_, downloads_}) {
    cudaStreamSynchronize(stream);
    cudaStreamDestroy(stream);
  }
  for (const Pinned& buffer : free_) {
    if (buffer.data != nullptr) cudaFreeHost(buffer.data);
    if (buffer.copied != nullptr) cudaEventDestroy(buffer.copied);
  }
  cudaEventDestroy(mark_);
}

void Staging::order(cudaStream_t first, cudaStream_t second) const {
  check(cudaEventRecord(mark_, first), "mark a stream");
  check(cudaStreamWaitEvent(second, mark_, 0), "order two streams");
}

Staging::Pinned Staging::take() {
  std::unique_lock lock(mutex_);
  if (unmade_ > 0 && (free_.empty() || cudaEventQuery(free_.front().copied) != cudaSuccess)) {
    --unmade_;
    return {};
  }
  returned_.wait(lock, [&] { return !free_.empty(); });
  const Pinned oldest = free_.front();
  free_.pop_front();
  return oldest;
}

void Staging::give_back(Pinned buffer) noexcept {
  const std::scoped_lock lock(mutex_);
  free_.push_back(buffer);
  returned_.notify_one();
}

void Staging::copy(cudaMemcpyKind kind, std::byte* on_card, Range bytes, const Chunks& chunks,
                   cudaStream_t stream) {
  const bool uploads = kind == cudaMemcpyHostToDevice;
  Pinned buffer = take();
  try {
    if (buffer.copied == nullptr)
      check(cudaEventCreateWithFlags(&buffer.copied, cudaEventDisableTiming), "create an event");
    if (buffer.data == nullptr)
      check(cudaMallocHost(&buffer.data, kBufferBytes), "pin host memory");
    check(cudaEventSynchronize(buffer.copied), "copy data");
    const std::span pinned(static_cast<std::byte*>(buffer.data), bytes.size());
    std::byte* there = on_card + bytes.begin;
    if (uploads) chunks(bytes.begin, pinned);
    check(cudaMemcpyAsync(uploads ? there : pinned.data(), uploads ? pinned.data() : there,
                          pinned.size(), kind, stream),
          "copy data");
    check(cudaEventRecord(buffer.copied, stream), "mark a stream");
    if (!uploads) {
      check(cudaEventSynchronize(buffer.copied), "finish its work");
      chunks(bytes.begin, pinned);
    }
  } catch (...) {
    give_back(buffer);
    throw;
  }
  give_back(buffer);
}

struct Transfer::State {
  Staging& staging;
  cudaMemcpyKind kind;
  Chunks chunks;
  std::atomic<Index> next = 0;
  std::vector<std::future<void>> workers{};

  ~State() {
    next = std::numeric_limits<Index>::max() / 2;
    workers.clear();
    if (kind != cudaMemcpyHostToDevice) return;
    // Whatever was copied must land before the destination is used again, or freed.
    try {
      staging.order(staging.stream_for(kind), staging.work());
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next call reports a broken card
    }
  }
};

Transfer::Transfer(Staging& staging, cudaMemcpyKind kind, std::span<std::byte> on_card,
                   Chunks chunks) {
  if (on_card.empty()) return;
  state_ = std::make_shared<State>(staging, kind, std::move(chunks));
  // The work so far may still read an upload's destination, or write a download's source.
  staging.order(staging.work(), staging.stream_for(kind));
  const Index size = std::ssize(on_card);
  const auto move_chunks = [on_card, size, &state = *state_] {
    check(cudaSetDevice(state.staging.ordinal()), "open the GPU");  // Each thread has its own.
    for (Index at = 0; (at = state.next.fetch_add(Staging::kBufferBytes)) < size;) {
      state.staging.copy(state.kind, on_card.data(),
                         {at, std::min(at + Staging::kBufferBytes, size)}, state.chunks,
                         state.staging.stream_for(state.kind));
    }
  };
  const Index count = std::min<Index>(staging.threads(), ceil_div(size, Staging::kBufferBytes));
  for (Index i = 0; i < count; ++i)
    state_->workers.push_back(std::async(std::launch::async, move_chunks));
}

void Transfer::finish() {
  const auto state = std::move(state_);
  if (!state) return;
  for (auto& worker : state->workers) worker.get();
}

}  // namespace shardrun::cuda
