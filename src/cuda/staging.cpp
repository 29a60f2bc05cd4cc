#include "cuda/staging.hpp"

#include <future>

#include "cuda/check.hpp"

namespace shardrun::cuda {

Staging::Staging(int ordinal, cudaStream_t work, int threads)
    : ordinal_(ordinal), threads_(std::min(threads, 8)), work_(work), free_(2 * threads_ + 2) {
  check(cudaStreamCreateWithFlags(&copies_, cudaStreamNonBlocking), "create a stream");
  check(cudaEventCreateWithFlags(&mark_, cudaEventDisableTiming), "create an event");
}

Staging::~Staging() {
  cudaStreamSynchronize(copies_);
  for (const Pinned& buffer : free_) {
    if (buffer.data != nullptr) cudaFreeHost(buffer.data);
    if (buffer.copied != nullptr) cudaEventDestroy(buffer.copied);
  }
  cudaEventDestroy(mark_);
  cudaStreamDestroy(copies_);
}

void Staging::order(cudaStream_t first, cudaStream_t second) const {
  check(cudaEventRecord(mark_, first), "mark a stream");
  check(cudaStreamWaitEvent(second, mark_, 0), "order two streams");
}

Staging::Pinned Staging::take() {
  std::unique_lock lock(mutex_);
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

void Staging::send(std::span<std::byte> to, Range bytes, const Fill& fill) {
  check(cudaSetDevice(ordinal_), "open the card");  // Each thread has its own current card.
  Pinned buffer = take();
  try {
    if (buffer.copied == nullptr)
      check(cudaEventCreateWithFlags(&buffer.copied, cudaEventDisableTiming), "create an event");
    if (buffer.data == nullptr)
      check(cudaMallocHost(&buffer.data, kBufferBytes), "pin host memory");
    check(cudaEventSynchronize(buffer.copied), "copy data");
    fill(bytes.begin,
         {static_cast<std::byte*>(buffer.data), static_cast<std::size_t>(bytes.size())});
    check(cudaMemcpyAsync(&to[bytes.begin], buffer.data, bytes.size(), cudaMemcpyHostToDevice,
                          copies_),
          "copy data");
    check(cudaEventRecord(buffer.copied, copies_), "mark a stream");
  } catch (...) {
    give_back(buffer);
    throw;
  }
  give_back(buffer);
}

struct Upload::State {
  Staging* staging = nullptr;
  Fill fill;
  std::atomic<Index> next = 0;
  std::vector<std::future<void>> readers;

  ~State() {
    next = std::numeric_limits<Index>::max() / 2;
    readers.clear();
    // Whatever was copied must land before the destination is used again, or freed.
    try {
      staging->precede_work();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next call reports a broken card
    }
  }
};

Upload::Upload(Staging& staging, std::span<std::byte> to, Fill fill)
    : state_(std::make_shared<State>()) {
  state_->staging = &staging;
  state_->fill = std::move(fill);
  staging.follow_work();
  const auto read = [to, &state = *state_] {
    for (Index at = 0; (at = state.next.fetch_add(Staging::kBufferBytes)) < std::ssize(to);)
      state.staging->send(to, {at, std::min<Index>(at + Staging::kBufferBytes, std::ssize(to))},
                          state.fill);
  };
  const Index count =
      std::min<Index>(staging.threads(), ceil_div(std::ssize(to), Staging::kBufferBytes));
  for (Index i = 0; i < count; ++i) state_->readers.push_back(std::async(std::launch::async, read));
}

void Upload::finish() {
  const auto state = std::move(state_);
  if (!state) return;
  for (auto& reader : state->readers) reader.get();
}

}  // namespace shardrun::cuda
