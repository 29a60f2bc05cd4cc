#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>
#include <iostream>
#include <map>
#include <mutex>
#include <string_view>

#include "stand_in/card_memory.hpp"

namespace stand_in {
namespace {

constexpr std::size_t kCardBytes = std::size_t{4} << 30U;

std::mutex allocation_mutex;

std::map<const char*, std::size_t>& allocations() {
  static std::map<const char*, std::size_t> live;
  return live;
}

}  // namespace

void require(bool holds, const char* rule) {
  if (holds) return;
  std::cerr << "CUDA stand-in: broken rule: " << rule << '\n';
  std::abort();
}

bool is_on_card(const void* data, std::size_t bytes) {
  const std::scoped_lock lock(allocation_mutex);
  const auto* start = static_cast<const char*>(data);
  auto found = allocations().upper_bound(start);
  if (found == allocations().begin()) return false;
  --found;
  return start + bytes <= found->first + found->second;
}

}  // namespace stand_in

using stand_in::is_on_card;
using stand_in::require;

const char* cudaGetErrorString(cudaError_t /*error*/) {
  return "stand-in error";
}

cudaError_t cudaGetDeviceCount(int* count) {
  const char* cards = std::getenv("STAND_IN_CARDS");
  *count = cards == nullptr ? 1 : std::stoi(cards);
  return *count == 0 ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  *prop = {};
  std::string_view("host stand-in, not a GPU").copy(prop->name, sizeof(prop->name) - 1);
  prop->uuid.bytes[0] = static_cast<char>(device);
  prop->major = 99;
  prop->unifiedAddressing = 1;
  prop->memoryPoolsSupported = 1;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  int count = 0;
  cudaGetDeviceCount(&count);
  return device < count ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *free = *total = stand_in::kCardBytes;
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* reaches, int /*device*/, int /*peer*/) {
  *reaches = 1;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  return cudaRuntimeGetVersion(version);
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* /*pool*/, const cudaMemPoolProps* properties) {
  require(properties->allocType == cudaMemAllocationTypePinned, "a pool's type is pinned");
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr /*name*/,
                                    void* /*value*/) {
  return cudaSuccess;
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t /*pool*/) {
  require(stand_in::allocations().empty(), "all memory is freed before its pool");
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** data, std::size_t size, cudaMemPool_t /*pool*/,
                                    cudaStream_t /*stream*/) {
  if (posix_memalign(data, 256, size) != 0) return cudaErrorMemoryAllocation;
  std::memset(*data, 0xFF, size);  // A card's new memory is not zeroed; this reads as NaN.
  const std::scoped_lock lock(stand_in::allocation_mutex);
  stand_in::allocations()[static_cast<char*>(*data)] = size;
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* data, cudaStream_t /*stream*/) {
  const std::scoped_lock lock(stand_in::allocation_mutex);
  require(stand_in::allocations().erase(static_cast<char*>(data)) == 1,
          "only allocations are freed");
  std::free(data);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* data, int value, std::size_t count, cudaStream_t /*stream*/) {
  require(is_on_card(data, count), "memset stays within card memory");
  std::memset(data, value, count);
  return cudaSuccess;
}
