#include "shardrun/buffer.hpp"

#include <sys/mman.h>

#include <new>

namespace shardrun {

constexpr Index kHugePage = 2 * kMiB;

void advise_huge_pages(void* start, std::size_t bytes) {
  if (std::align(kHugePage, kHugePage, start, bytes) != nullptr)
    madvise(start, bytes, MADV_HUGEPAGE);
}

std::shared_ptr<void> allocate_pages(Index bytes, Contents contents) {
  if (bytes == 0) return nullptr;
  // Fresh pages each cost a fault, where the heap has those of the last call. But fresh ones come
  // as zeros.
  if (bytes < (contents == Contents::Zeros ? kHugePage : kFreshPagesBytes)) {
    constexpr Index kLeastAlignment = 128;
    const Index alignment = bytes < kHugePage ? kLeastAlignment : kHugePage;
    std::size_t room = round_up(bytes, kLeastAlignment) + alignment;
    const auto block = contents == Contents::Zeros
                           ? std::make_shared<std::byte[]>(room)
                           : std::make_shared_for_overwrite<std::byte[]>(room);
    void* start = block.get();
    std::align(alignment, bytes, start, room);
    advise_huge_pages(start, bytes);
    return {block, start};
  }
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  advise_huge_pages(pages, bytes);
  return {pages, [bytes](void* start) { munmap(start, bytes); }};
}

}  // namespace shardrun
