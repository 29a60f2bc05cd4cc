// A card, as a job's CUDA sources see it. All work goes to one stream, in order.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "shardrun/context.hpp"

namespace shardrun::cuda {

class Blas;
class Nccl;
class Solver;
class Staging;

/// The dimensions of an int8 product, and so its matrices' rows, are multiples of this.
inline constexpr Index kProductGrain = 16;

/// In C order, with rows `stride` elements apart.
template <class T>
struct Matrix {
  T* data;
  Index rows;
  Index columns;
  Index stride;
};

/// Gives the bytes of an upload from `offset` on. It runs on several threads, beside the caller.
using Fill = std::function<void(Index offset, std::span<std::byte> bytes)>;

/// An upload under way. Dropping it abandons it.
class Upload {
 public:
  Upload() = default;
  Upload(Staging& staging, std::span<std::byte> to, Fill fill);
  /// Waits for the reading, and throws if that failed. The stream's later work sees the data.
  void finish();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

class Device final : public Gpu {
 public:
  Device(const Card& card, Team& team, int threads);
  ~Device() override;

  [[nodiscard]] Index free_bytes() const override;
  [[nodiscard]] Index peak_bytes() const override { return peak_bytes_; }
  void connect() override;
  void try_collectives() override;

  [[nodiscard]] cudaStream_t stream() const { return stream_; }
  /// Waits for the stream, and throws if its work failed.
  void wait() const;

  std::byte* allocate(Index bytes);
  void release(std::byte* data, Index bytes) noexcept;
  void zero(std::span<std::byte> on_card) const;

  /// The host's values may change as soon as this returns.
  template <class T>
  void upload(std::span<const T> values, T* to) const {
    upload_bytes(std::as_bytes(values), reinterpret_cast<std::byte*>(to));
  }
  /// Starts filling `to` through pinned buffers, once the stream's work so far is done.
  [[nodiscard]] Upload begin_upload(std::span<std::byte> to, Fill fill) const;

  template <class T>
  void download(const T* from, std::span<T> to) const {
    copy(to.data(), from, to.size_bytes(), cudaMemcpyDeviceToHost);
    wait();
  }

  template <class T>
  [[nodiscard]] std::vector<T> download(const T* from, Index count) const {
    std::vector<T> values(count);
    download(from, std::span(values));
    return values;
  }

  /// out[j × rows + i] = left row i · right row j, on the tensor cores.
  void multiply(const std::int8_t* left, Index rows, const std::int8_t* right, Index columns,
                Index length, std::int32_t* out);
  /// out = left·right, or out += that, in float64: on the tensor cores of a card that has such.
  void multiply(Matrix<const double> left, Matrix<const double> right, Matrix<double> out,
                bool adds);

  /// Puts the Cholesky factor in the lower triangle of each of `count` symmetric matrices, and
  /// spoils the other. It marks each matrix that has no factor in `failures`.
  void factorise(double* matrices, Index dims, Index count, int* failures);
  /// Solves L·X = B, or Lᵀ·X = B if `backward`, in place, for each factor and its [dims, columns].
  void substitute(double* factors, Index dims, Index count, double* rhs, Index columns,
                  bool backward);

  /// Collective: sends `sent` to rank `to`, and fills `received` from rank `from`. Either rank may
  /// be Team::kNobody. It goes over NCCL once connected, and otherwise through the hosts.
  void exchange(std::span<const std::byte> sent, int to, std::span<std::byte> received, int from);
  /// Collective: adds the other ranks' values to the root's, by the same routes.
  void sum(std::span<double> on_card);

 private:
  void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) const;
  void upload_bytes(std::span<const std::byte> bytes, std::byte* to) const;
  Blas& blas();
  Team::Timer time_merge();

  Team& team_;
  cudaStream_t stream_ = nullptr;
  cudaMemPool_t pool_ = nullptr;
  std::unique_ptr<Staging> staging_;
  std::unique_ptr<Blas> blas_;
  std::unique_ptr<Solver> solver_;
  std::unique_ptr<Nccl> nccl_;
  Index used_bytes_ = 0;
  Index peak_bytes_ = 0;
};

inline Device& device_of(const Context& context) {
  return static_cast<Device&>(*context.resources().gpu);
}

/// Uninitialised memory on the card.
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
