#include "support/allocations.hpp"

#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <new>

namespace shardrun::test {
namespace allocations {
namespace {

std::atomic<Index> held = 0;
std::atomic<Index> peak = 0;

[[maybe_unused]] void count(Index bytes) {
  const Index now = held += bytes;
  for (Index most = peak; now > most && !peak.compare_exchange_weak(most, now);) {
  }
}

}  // namespace
}  // namespace allocations

Index peak_allocation_of(const std::function<void()>& work) {
  const Index before = allocations::peak = allocations::held.load();
  work();
  return allocations::peak - before;
}

}  // namespace shardrun::test

// ASan has these functions for itself.
#ifndef __SANITIZE_ADDRESS__
namespace {

using shardrun::Index;
using shardrun::test::allocations::count;

/// The anonymous mappings that are counted.
std::array<std::atomic<void*>, 1024> mappings{};

bool replace_mapping(void* before, void* after) {
  return std::ranges::any_of(mappings, [&](std::atomic<void*>& slot) {
    void* expected = before;
    return slot.compare_exchange_strong(expected, after);
  });
}

}  // namespace

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  void* block = std::malloc(bytes);
  if (block == nullptr) throw std::bad_alloc();
  count(static_cast<Index>(malloc_usable_size(block)));
  return block;
}

[[gnu::noinline]] void operator delete(void* block) noexcept {
  count(-static_cast<Index>(malloc_usable_size(block)));
  std::free(block);
}

void operator delete(void* block, std::size_t /*bytes*/) noexcept {
  operator delete(block);
}

extern "C" void* mmap(void* start, size_t bytes, int access, int flags, int file,
                      off_t offset) noexcept {
  static auto* const original = reinterpret_cast<decltype(mmap)*>(dlsym(RTLD_NEXT, "mmap"));
  void* pages = original(start, bytes, access, flags, file, offset);
  if (flags == (MAP_PRIVATE | MAP_ANONYMOUS) && pages != MAP_FAILED &&
      replace_mapping(nullptr, pages))
    count(static_cast<Index>(bytes));
  return pages;
}

extern "C" int munmap(void* pages, size_t bytes) noexcept {
  static auto* const original = reinterpret_cast<decltype(munmap)*>(dlsym(RTLD_NEXT, "munmap"));
  if (pages != nullptr && replace_mapping(pages, nullptr)) count(-static_cast<Index>(bytes));
  return original(pages, bytes);
}
#endif
