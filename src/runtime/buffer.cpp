#include "shardrun/buffer.hpp"

#include <sys/mman.h>

#include <new>

namespace shardrun {

std::shared_ptr<void> allocate_pages(Index bytes) {
  if (bytes == 0) return nullptr;
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  if (bytes >= 2 * kMiB) madvise(pages, bytes, MADV_HUGEPAGE);
  return {pages, [bytes](void* start) { munmap(start, bytes); }};
}

}  // namespace shardrun
