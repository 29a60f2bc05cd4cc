#include "shardrun/cuda/device.hpp"

#include <algorithm>
#include <limits>

#include "cuda/arrays.hpp"
#include "cuda/blas.hpp"
#include "cuda/check.hpp"
#include "cuda/current_device.hpp"
#include "cuda/fft_plans.hpp"
#include "cuda/nccl.hpp"
#include "cuda/solver.hpp"
#include "cuda/staging.hpp"
#include "runtime/scope_exit.hpp"

namespace shardrun::cuda {

namespace {

/// The driver puts a copy this small into its command queue, which is sooner than pinning it.
constexpr Index kInlineBytes = 4 * kKiB;
/// A kernel must ask for more shared memory than this, its static part included.
constexpr Index kDefaultSharedBytes = 48 * kKiB;

Index attribute(cudaDeviceAttr name, int ordinal) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, name, ordinal), "describe the GPU");
  return value;
}

/// What this rank holds of `array`, and the number of its first element.
std::pair<const Array&, Index> held_part(const Array& array) {
  const OwnRows* own = array.source().own_rows();
  if (own == nullptr) return {array, 0};
  return {own->array, own->rows.begin * own->array.row_length()};
}

}  // namespace

Device::Device(const GpuInfo& gpu_info, Team& team, int threads)
    : team_(team),
      current_(std::make_unique<CurrentDevice>(gpu_info.ordinal)),
      multiprocessors_(attribute(cudaDevAttrMultiProcessorCount, gpu_info.ordinal)),
      most_shared_bytes_(attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, gpu_info.ordinal)) {
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "create a stream");
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = gpu_info.ordinal;
  check(cudaMemPoolCreate(&pool_, &properties), "create a memory pool");
  // Otherwise the pool hands its memory back at every wait, and each workspace is allocated anew.
  std::uint64_t keep = std::numeric_limits<std::uint64_t>::max();
  check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &keep), "set up the pool");
  staging_ = std::make_unique<Staging>(gpu_info.ordinal, stream_, threads);
}

Device::~Device() {
  try {
    enter();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the calls below then fail harmlessly
  }
  nccl_.reset();
  cudaStreamSynchronize(stream_);
  fft_plans_.reset();
  solver_.reset();
  blas_.reset();
  staging_.reset();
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
  const DeviceArray<double> probe(*this, 2);
  zero(probe.bytes());
  auto nccl = std::make_unique<Nccl>(team_, stream_);
  // NCCL connects two ranks only when they first talk, and most faults of a site show then.
  team_.for_tree_rounds([&](int to, int from) {
    nccl->exchange(probe.bytes().first(1), to, probe.bytes().last(1), from);
  });
  nccl->sum({probe.data(), 1});
  nccl_ = std::move(nccl);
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
    max({received.data(), kCount});
    expect(received, size);
  }
  sum({values.data(), kCount});
  if (team_.is_root()) expect(values, size * (size + 1) / 2);
}

Transfer Device::begin_upload(std::span<std::byte> to, Chunks fill) const {
  return {*staging_, cudaMemcpyHostToDevice, to, std::move(fill)};
}

Transfer Device::begin_download(std::span<const std::byte> from, Chunks drain) const {
  return {*staging_,
          cudaMemcpyDeviceToHost,
          {const_cast<std::byte*>(from.data()), from.size()},
          std::move(drain)};
}

Transfer Device::begin_download(const std::byte* from, std::vector<Delivery> deliveries) const {
  const std::span all(from, deliveries.back().end());
  return begin_download(all, [deliveries = std::move(deliveries)](Index offset, auto bytes) {
    for (const Delivery& delivery : deliveries) {
      const Index begin = std::max(offset, delivery.offset);
      const Index end = std::min(offset + std::ssize(bytes), delivery.end());
      if (begin < end)
        std::copy_n(&bytes[begin - offset], end - begin, &delivery.to[begin - delivery.offset]);
    }
  });
}

void Device::upload_bytes(std::span<const std::byte> bytes, std::byte* to) const {
  const Chunks fill = [=](Index offset, std::span<std::byte> some) {
    std::copy_n(&bytes[offset], some.size(), some.data());
  };
  const Index size = std::ssize(bytes);
  if (size > Staging::kBufferBytes) return begin_upload({to, bytes.size()}, fill).finish();
  // One buffer is sent from this thread, sooner than another would start.
  if (size > kInlineBytes)
    return staging_->copy(cudaMemcpyHostToDevice, to, {0, size}, fill, stream_);
  if (size > 0)
    check(cudaMemcpyAsync(to, bytes.data(), size, cudaMemcpyHostToDevice, stream_), "copy data");
}

void Device::download_bytes(const std::byte* from, std::span<std::byte> bytes) const {
  if (std::ssize(bytes) > Staging::kBufferBytes) return begin_download(from, bytes).finish();
  if (bytes.empty()) return;
  staging_->copy(
      cudaMemcpyDeviceToHost, const_cast<std::byte*>(from), {0, std::ssize(bytes)},
      [&](Index /*offset*/, std::span<std::byte> all) { std::ranges::copy(all, bytes.begin()); },
      stream_);
}

Range Device::elements_here(const Array& array) const {
  if (array.size() == 0) return {};
  const auto [part, first] = held_part(array);
  const GpuLayout* layout = part.source().gpu_layout();
  if (layout == nullptr || layout->ordinal != staging_->ordinal()) return {};
  return {first, first + part.size()};
}

const std::byte* Device::in_place(const Array& array, Range range, DType dtype) const {
  const Range here = elements_here(array);
  if (range.empty() || range.begin < here.begin || range.end > here.end) return nullptr;
  const std::byte* address = address_in_place(*held_part(array).first.source().gpu_layout(),
                                              range.begin - here.begin, dtype);
  // Kernels load 16 bytes at a time.
  return reinterpret_cast<std::uintptr_t>(address) % 16 == 0 ? address : nullptr;
}

void Device::gather(const Array& array, Range range, DType dtype, std::byte* to) const {
  const auto [part, first] = held_part(array);
  cuda::gather(*part.source().gpu_layout(), {range.begin - first, range.end - first}, dtype, to,
               stream_);
}

void Device::allow_shared(const void* kernel, Index bytes) const {
  // Half, to leave room for the static part.
  if (bytes <= kDefaultSharedBytes / 2) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             static_cast<int>(bytes)),
        "reserve shared memory");
}

void Device::launch(const void* kernel, const Launch& shape, void** arguments) {
  if (shape.blocks == 0 || shape.layers == 0) return;
  allow_shared(kernel, shape.shared_bytes);
  check(cudaLaunchKernel(kernel, dim3(shape.blocks, shape.layers), shape.threads, arguments,
                         shape.shared_bytes, stream_),
        "launch a kernel");
}

Index Device::resident_blocks(const void* kernel, int threads, Index shared_bytes) {
  Index& blocks = resident_blocks_[{kernel, threads, shared_bytes}];
  if (blocks > 0) return blocks;
  allow_shared(kernel, shared_bytes);
  int each = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, threads, shared_bytes),
        "size a grid");
  return blocks = std::max(each, 1) * multiprocessors_;
}

FftPlans& Device::fft_plans() {
  if (!fft_plans_) fft_plans_ = std::make_unique<FftPlans>(stream_);
  return *fft_plans_;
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

void Device::zero(std::span<std::byte> on_device) const {
  if (!on_device.empty())
    check(cudaMemsetAsync(on_device.data(), 0, on_device.size(), stream_), "clear memory");
}

void Device::potrf(double* matrices, Index dims, Index count, int* failures) {
  if (!solver_) solver_ = std::make_unique<Solver>(*this);
  solver_->potrf(matrices, dims, count, failures);
}

void Device::trsm(double* factors, Index dims, Index count, double* rhs, Index columns,
                  bool backward) {
  blas().trsm(addresses_of(*this, factors, dims * dims, count), dims,
              addresses_of(*this, rhs, dims * columns, count), columns, backward);
}

Blas& Device::blas() {
  if (!blas_) blas_ = std::make_unique<Blas>(stream_);
  return *blas_;
}

Team::Timer Device::time_merge() {
  wait();  // What the GPU still has to do is computing.
  return Team::Timer(team_);
}

void Device::sum(std::span<double> on_device) {
  if (team_.size() == 1) return;
  const Team::Timer timer = time_merge();
  if (uses_nccl()) return nccl_->sum(on_device);
  auto values = download(on_device.data(), std::ssize(on_device));
  team_.sum(values);
  if (team_.is_root()) upload<double>(values, on_device.data());
}

void Device::max(std::span<double> on_device) {
  if (team_.size() == 1) return;
  const Team::Timer timer = time_merge();
  if (uses_nccl()) return nccl_->max(on_device);
  auto values = download(on_device.data(), std::ssize(on_device));
  team_.all_reduce(values, [](auto& into, const auto& other) {
    std::ranges::transform(into, other, into.begin(), std::ranges::max);
  });
  upload<double>(values, on_device.data());
}

void Device::exchange(std::span<const std::byte> sent, int to, std::span<std::byte> received,
                      int from) {
  const Team::Timer timer = time_merge();
  if (uses_nccl()) return nccl_->exchange(sent, to, received, from);
  const auto outgoing = download(sent.data(), to == Team::kNobody ? 0 : std::ssize(sent));
  upload<std::byte>(team_.transfer<std::byte>(outgoing, to, from), received.data());
}

void Device::for_tree_rounds(Index bytes, const std::function<void(int to, int from)>& step) {
  if (team_.size() == 1) return;
  const Team::Timer timer = time_merge();
  is_in_small_merge_ = bytes <= kInlineBytes;
  const ScopeExit ender([&] { is_in_small_merge_ = false; });
  uses_nccl() ? nccl_->in_step([&] { team_.for_tree_rounds(step); }) : team_.for_tree_rounds(step);
}

bool Device::uses_nccl() const {
  return nccl_ && nccl_->is_open() && !is_in_small_merge_;
}

void Device::enter() {
  if (!current_) current_ = std::make_unique<CurrentDevice>(staging_->ordinal());
}

void Device::leave() noexcept {
  current_.reset();
}

}  // namespace shardrun::cuda
