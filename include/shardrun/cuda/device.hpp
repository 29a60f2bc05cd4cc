// A GPU, as a job's CUDA sources see it. Kernels go to one stream, in order, and large transfers
// run beside them on streams of their own.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "shardrun/context.hpp"

namespace shardrun::cuda {

class Blas;
class CurrentDevice;
class FftPlans;
class Nccl;
class Solver;
class Staging;

/// The shape of a kernel's grid.
struct Launch {
  Index blocks = 1;
  int threads = 1;
  /// Dynamic shared memory for each thread block.
  Index shared_bytes = 0;
  /// The grid's second dimension; at most 65,535.
  Index layers = 1;
};

/// Fills the bytes of an upload from `offset` on, or takes those of a download. It runs on several
/// threads, beside the caller.
using Chunks = std::function<void(Index offset, std::span<std::byte> bytes)>;

/// Where the bytes of a download from `offset` on go.
struct Delivery {
  Index offset;
  std::span<std::byte> to;

  [[nodiscard]] Index end() const { return offset + std::ssize(to); }
};

/// An upload or a download under way. Dropping it abandons it.
class Transfer {
 public:
  Transfer() = default;
  /// `kind` is cudaMemcpyHostToDevice or cudaMemcpyDeviceToHost.
  Transfer(Staging& staging, cudaMemcpyKind kind, std::span<std::byte> on_device, Chunks chunks);
  /// Waits for the host's side, and throws if that failed. The stream's later work sees an upload.
  void finish();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

class Device final : public Gpu {
 public:
  Device(const GpuInfo& gpu_info, Team& team, int threads);
  ~Device() override;

  [[nodiscard]] Index free_bytes() const override;
  [[nodiscard]] Index peak_bytes() const override { return peak_bytes_; }
  [[nodiscard]] Index used_bytes() const { return used_bytes_; }
  void enter() override;
  void leave() noexcept override;
  void connect() override;
  void try_collectives() override;

  [[nodiscard]] cudaStream_t stream() const { return stream_; }
  /// Waits for the stream, and throws if its work failed.
  void wait() const;

  std::byte* allocate(Index bytes);
  void release(std::byte* data, Index bytes) noexcept;
  void zero(std::span<std::byte> on_device) const;

  /// `kernel.hpp` has the typed forms of these two.
  void launch(const void* kernel, const Launch& shape, void** arguments);
  Index resident_blocks(const void* kernel, int threads, Index shared_bytes);
  /// The most shared memory that one thread block may have.
  [[nodiscard]] Index most_shared_bytes() const { return most_shared_bytes_; }

  /// The host's values may change as soon as this returns.
  template <class T>
  void upload(std::span<const T> values, T* to) const {
    upload_bytes(std::as_bytes(values), reinterpret_cast<std::byte*>(to));
  }
  /// Starts filling `to` through pinned buffers, once the stream's work so far is done.
  [[nodiscard]] Transfer begin_upload(std::span<std::byte> to, Chunks fill) const;
  /// Starts handing `from` to `drain` in the same way. Until that has finished, the stream's later
  /// work must leave `from` as it is.
  [[nodiscard]] Transfer begin_download(std::span<const std::byte> from, Chunks drain) const;
  template <class T>
  [[nodiscard]] Transfer begin_download(const T* from, std::span<T> to) const {
    return begin_download({reinterpret_cast<const std::byte*>(from), to.size_bytes()},
                          [to = std::as_writable_bytes(to)](Index offset, auto bytes) {
                            std::copy(bytes.begin(), bytes.end(), &to[offset]);
                          });
  }

  /// One download for several places on the host. The deliveries are in order of offset.
  [[nodiscard]] Transfer begin_download(const std::byte* from,
                                        std::vector<Delivery> deliveries) const;

  /// Waits for the values, and so for the stream's work so far, unless there are none.
  template <class T>
  void download(const T* from, std::span<T> to) const {
    download_bytes(reinterpret_cast<const std::byte*>(from), std::as_writable_bytes(to));
  }

  template <class T>
  [[nodiscard]] std::vector<T> download(const T* from, Index count) const {
    std::vector<T> values(count);
    download(from, std::span(values));
    return values;
  }

  /// The elements of an input that already lie on this GPU.
  [[nodiscard]] Range elements_here(const Array& array) const;
  /// Where `range` of those lies, if kernels can read it there as `dtype`; else null.
  [[nodiscard]] const std::byte* in_place(const Array& array, Range range, DType dtype) const;
  /// Enqueues a copy of `range` of those, in their stored type or a compute type.
  void gather(const Array& array, Range range, DType dtype, std::byte* to) const;

  /// Puts the Cholesky factor in the lower triangle of each of `count` symmetric matrices, and
  /// spoils the other. It marks each matrix that has no factor in `failures`.
  void potrf(double* matrices, Index dims, Index count, int* failures);
  /// Solves L·X = B, or Lᵀ·X = B if `backward`, in place, for each factor and its [dims, columns].
  void trsm(double* factors, Index dims, Index count, double* rhs, Index columns, bool backward);

  /// Collective: sends `sent` to rank `to`, and fills `received` from rank `from`. Either rank may
  /// be Team::kNobody. It goes over NCCL once connected, and otherwise through the hosts.
  void exchange(std::span<const std::byte> sent, int to, std::span<std::byte> received, int from);
  /// Collective: `Team::for_tree_rounds`, for a `step` that calls `exchange`. The ranks then wait
  /// for one another once, and not in every round. If each exchange has only a few `bytes`, they
  /// pass through the hosts, which spares NCCL's two barriers.
  void for_tree_rounds(Index bytes, const std::function<void(int to, int from)>& step);
  /// Collective: adds the other ranks' values to the root's, by the same routes.
  void sum(std::span<double> on_device);
  /// Collective: every rank gets the largest of the ranks' values at each place. None may be NaN.
  void max(std::span<double> on_device);

  /// For `Fft`.
  FftPlans& fft_plans();

 private:
  void download_bytes(const std::byte* from, std::span<std::byte> bytes) const;
  void allow_shared(const void* kernel, Index bytes) const;
  void upload_bytes(std::span<const std::byte> bytes, std::byte* to) const;
  [[nodiscard]] bool uses_nccl() const;
  Blas& blas();
  Team::Timer time_merge();

  Team& team_;
  /// First, so that the caller's device is restored last.
  std::unique_ptr<CurrentDevice> current_;
  Index multiprocessors_ = 0;
  Index most_shared_bytes_ = 0;
  std::map<std::tuple<const void*, int, Index>, Index> resident_blocks_;
  cudaStream_t stream_ = nullptr;
  cudaMemPool_t pool_ = nullptr;
  std::unique_ptr<Staging> staging_;
  std::unique_ptr<Blas> blas_;
  std::unique_ptr<Solver> solver_;
  std::unique_ptr<FftPlans> fft_plans_;
  std::unique_ptr<Nccl> nccl_;
  bool is_in_small_merge_ = false;
  Index used_bytes_ = 0;
  Index peak_bytes_ = 0;
};

inline Device& device_of(const Context& context) {
  return static_cast<Device&>(context.use_gpu());
}

/// Uninitialised memory on the GPU.
template <class T>
class DeviceArray {
 public:
  DeviceArray() = default;
  DeviceArray(Device& device, Index size)
      : bytes_(device.allocate(size * kBytes<T>), Release{&device, size * kBytes<T>}),
        size_(size) {}

  [[nodiscard]] T* data() const { return reinterpret_cast<T*>(bytes_.get()); }
  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] std::span<std::byte> bytes() const { return {bytes_.get(), size_ * sizeof(T)}; }

 private:
  struct Release {
    Device* device;
    Index bytes;
    void operator()(std::byte* data) const { device->release(data, bytes); }
  };

  std::unique_ptr<std::byte, Release> bytes_{nullptr, Release{nullptr, 0}};
  Index size_ = 0;
};

template <class T>
DeviceArray<T> to_device(Device& device, std::span<const T> values) {
  DeviceArray<T> array(device, std::ssize(values));
  device.upload(values, array.data());
  return array;
}

}  // namespace shardrun::cuda
