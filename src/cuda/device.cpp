#include "shardrun/cuda/device.hpp"

#include <algorithm>
#include <limits>

#include "cuda/blas.hpp"
#include "cuda/check.hpp"
#include "cuda/nccl.hpp"
#include "cuda/solver.hpp"
#include "cuda/staging.hpp"

namespace shardrun::cuda {

Device::Device(const Card& card, Team& team, int threads) : team_(team) {
  check(cudaSetDevice(card.ordinal), "open the card");
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "create a stream");
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = card.ordinal;
  check(cudaMemPoolCreate(&pool_, &properties), "create a memory pool");
  // Otherwise the pool hands its memory back at every wait, and each sort allocates anew.
  std::uint64_t keep = std::numeric_limits<std::uint64_t>::max();
  check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &keep), "set up the pool");
  staging_ = std::make_unique<Staging>(card.ordinal, stream_, threads);
}

Device::~Device() {
  nccl_.reset();
  solver_.reset();
  blas_.reset();
  staging_.reset();
  cudaStreamSynchronize(stream_);
  cudaMemPoolDestroy(pool_);
  cudaStreamDestroy(stream_);
}

Index Device::free_bytes() const {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "read the free memory");
  return static_cast<Index>(free);
}

void Device::connect() {
  nccl_ = std::make_unique<Nccl>(team_, stream_);
}

void Device::try_collectives() {
  constexpr Index kCount = 300'000;
  const auto values = to_device<double>(*this, std::vector<double>(kCount, team_.rank() + 1));
  const DeviceArray<double> received(*this, kCount);
  const auto expect = [&](const DeviceArray<double>& found, int wanted) {
    if (download(found.data(), kCount) != std::vector<double>(kCount, wanted))
      fail("values reached rank {}'s GPU changed", team_.rank());
  };
  const int size = team_.size();
  if (size > 1) {
    const int before = (team_.rank() + size - 1) % size;
    exchange(values.bytes(), (team_.rank() + 1) % size, received.bytes(), before);
    expect(received, before + 1);
  }
  sum({values.data(), kCount});
  if (team_.is_root()) expect(values, size * (size + 1) / 2);
}

Upload Device::begin_upload(std::span<std::byte> to, Fill fill) const {
  return to.empty() ? Upload() : Upload(*staging_, to, std::move(fill));
}

void Device::upload_bytes(std::span<const std::byte> bytes, std::byte* to) const {
  // CUDA stages a small copy itself, sooner than threads would start.
  if (std::ssize(bytes) <= Staging::kBufferBytes)
    return copy(to, bytes.data(), bytes.size(), cudaMemcpyHostToDevice);
  begin_upload({to, bytes.size()}, [=](Index offset, std::span<std::byte> some) {
    std::copy_n(&bytes[offset], some.size(), some.data());
  }).finish();
}

void Device::wait() const {
  check(cudaStreamSynchronize(stream_), "finish its work");
}

std::byte* Device::allocate(Index bytes) {
  if (bytes == 0) return nullptr;
  void* data = nullptr;
  check(cudaMallocFromPoolAsync(&data, bytes, pool_, stream_), "allocate memory");
  used_bytes_ += bytes;
  peak_bytes_ = std::max(peak_bytes_, used_bytes_);
  return static_cast<std::byte*>(data);
}

void Device::release(std::byte* data, Index bytes) noexcept {
  if (data != nullptr) cudaFreeAsync(data, stream_);
  used_bytes_ -= bytes;
}

void Device::zero(std::span<std::byte> on_card) const {
  if (!on_card.empty())
    check(cudaMemsetAsync(on_card.data(), 0, on_card.size(), stream_), "clear memory");
}

void Device::copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) const {
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, kind, stream_), "copy data");
}

void Device::multiply(const std::int8_t* left, Index rows, const std::int8_t* right, Index columns,
                      Index length, std::int32_t* out) {
  blas().multiply(left, rows, right, columns, length, out);
}

void Device::multiply(Matrix<const double> left, Matrix<const double> right, Matrix<double> out,
                      bool adds) {
  blas().multiply(left, right, out, adds);
}

void Device::factorise(double* matrices, Index dims, Index count, int* failures) {
  if (!solver_) solver_ = std::make_unique<Solver>(*this);
  solver_->factorise(matrices, dims, count, failures);
}

void Device::substitute(double* factors, Index dims, Index count, double* rhs, Index columns,
                        bool backward) {
  blas().substitute(addresses_of(*this, factors, dims * dims, count), dims,
                    addresses_of(*this, rhs, dims * columns, count), columns, backward);
}

Blas& Device::blas() {
  if (!blas_) blas_ = std::make_unique<Blas>(stream_);
  return *blas_;
}

Team::Timer Device::time_merge() {
  wait();  // What the card still has to do is computing.
  return Team::Timer(team_);
}

void Device::sum(std::span<double> on_card) {
  if (team_.size() == 1) return;
  const Team::Timer timer = time_merge();
  if (nccl_) return nccl_->sum(on_card);
  auto values = download(on_card.data(), std::ssize(on_card));
  team_.sum(values);
  if (team_.is_root()) upload<double>(values, on_card.data());
}

void Device::exchange(std::span<const std::byte> sent, int to, std::span<std::byte> received,
                      int from) {
  const Team::Timer timer = time_merge();
  if (nccl_) return nccl_->exchange(sent, to, received, from);
  const auto outgoing = download(sent.data(), to == Team::kNobody ? 0 : std::ssize(sent));
  for (const auto& incoming : team_.transfer<std::byte>(outgoing, to, Team::only(from))) {
    upload<std::byte>(incoming, received.data());
  }
}

}  // namespace shardrun::cuda
