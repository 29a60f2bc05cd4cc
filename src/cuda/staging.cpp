#include "cuda/staging.hpp"

#include <future>

#include "cuda/check.hpp"

namespace shardrun::cuda {
namespace {

/// Shares each buffer among at most so many threads, in whole short buffers.
Chunks on_threads(int threads, Chunks chunks) {
  return [threads, chunks = std::move(chunks)](Index offset, std::span<std::byte> bytes) {
    const Index size = std::ssize(bytes);
    std::vector<std::future<void>> parts;
    for_pieces(
        {0, size}, round_up(ceil_div(size, threads), Staging::kBufferBytes), [&](Range part) {
          parts.push_back(std::async(part.begin == 0 ? std::launch::deferred : std::launch::async,
                                     std::cref(chunks), offset + part.begin,
                                     bytes.subspan(part.begin, part.size())));
        });
    for (auto& part : parts) part.get();
  };
}

}  // namespace

// With two threads, one copies on the host while the other's buffer crosses the bus.
Staging::Staging(int ordinal, cudaStream_t work, int threads)
    : ordinal_(ordinal),
      threads_(std::clamp(threads, 2, 12)),
      short_{kBufferBytes, 2 * threads_},
      work_(work) {
  for (cudaStream_t* stream : {&uploads_, &downloads_})
    check(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking), "create a stream");
  check(cudaEventCreateWithFlags(&mark_, cudaEventDisableTiming), "create an event");
}

Staging::~Staging() {
  for (cudaStream_t stream : {uploads_, downloads_}) {
    cudaStreamSynchronize(stream);
    cudaStreamDestroy(stream);
  }
  for (const Pool* pool : {&short_, &long_}) {
    for (const Pinned& buffer : pool->free) {
      if (buffer.data != nullptr) cudaFreeHost(buffer.data);
      if (buffer.copied != nullptr) cudaEventDestroy(buffer.copied);
    }
  }
  cudaEventDestroy(mark_);
}

void Staging::order(cudaStream_t first, cudaStream_t second) const {
  check(cudaEventRecord(mark_, first), "mark a stream");
  check(cudaStreamWaitEvent(second, mark_, 0), "order two streams");
}

Staging::Pinned Staging::take(Pool& pool) {
  std::unique_lock lock(mutex_);
  if (pool.unmade > 0 &&
      (pool.free.empty() || cudaEventQuery(pool.free.front().copied) != cudaSuccess)) {
    --pool.unmade;
    return {};
  }
  returned_.wait(lock, [&] { return !pool.free.empty(); });
  const Pinned oldest = pool.free.front();
  pool.free.pop_front();
  return oldest;
}

void Staging::give_back(Pool& pool, Pinned buffer) noexcept {
  const std::scoped_lock lock(mutex_);
  pool.free.push_back(buffer);
  returned_.notify_all();
}

void Staging::copy(cudaMemcpyKind kind, std::byte* on_device, Range bytes, const Chunks& chunks,
                   cudaStream_t stream) {
  const bool uploads = kind == cudaMemcpyHostToDevice;
  Pool& pool = bytes.size() > kBufferBytes ? long_ : short_;
  Pinned buffer = take(pool);
  try {
    if (buffer.copied == nullptr)
      check(cudaEventCreateWithFlags(&buffer.copied, cudaEventDisableTiming), "create an event");
    if (buffer.data == nullptr)
      check(cudaMallocHost(&buffer.data, pool.buffer_bytes), "pin host memory");
    check(cudaEventSynchronize(buffer.copied), "copy data");
    const std::span pinned(static_cast<std::byte*>(buffer.data), bytes.size());
    std::byte* there = on_device + bytes.begin;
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
    give_back(pool, buffer);
    throw;
  }
  give_back(pool, buffer);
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
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next call reports a broken GPU
    }
  }
};

Transfer::Transfer(Staging& staging, cudaMemcpyKind kind, std::span<std::byte> on_device,
                   Chunks chunks) {
  if (on_device.empty()) return;
  const bool uploads = kind == cudaMemcpyHostToDevice;
  const Index size = std::ssize(on_device);
  const Index piece = uploads ? Staging::kBufferBytes : Staging::kLongBufferBytes;
  const Index count = std::min<Index>(uploads ? staging.threads() : 2, ceil_div(size, piece));
  if (!uploads) chunks = on_threads(staging.threads() / static_cast<int>(count), std::move(chunks));
  state_ = std::make_shared<State>(staging, kind, std::move(chunks));
  // The work so far may still read an upload's destination, or write a download's source.
  staging.order(staging.work(), staging.stream_for(kind));
  const auto move_chunks = [on_device, size, piece, &state = *state_] {
    check(cudaSetDevice(state.staging.ordinal()), "open the GPU");  // Each thread has its own.
    for (Index at = 0; (at = state.next.fetch_add(piece)) < size;) {
      state.staging.copy(state.kind, on_device.data(), {at, std::min(at + piece, size)},
                         state.chunks, state.staging.stream_for(state.kind));
    }
  };
  for (Index i = 0; i < count; ++i)
    state_->workers.push_back(std::async(std::launch::async, move_chunks));
}

void Transfer::finish() {
  const auto state = std::move(state_);
  if (!state) return;
  for (auto& worker : state->workers) worker.get();
}

}  // namespace shardrun::cuda
