#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "shardrun/portable.hpp"

namespace shardrun {

enum class Contents : std::uint8_t { Zeros, Any };

/// The heap keeps no block of this size for reuse, so it comes as fresh pages, which hold zeros.
inline constexpr Index kFreshPagesBytes = 32 * kMiB;

/// Memory, aligned to 128 bytes or more. Unless it is small, it is committed by the thread
/// that first touches it, and in huge pages where it is large.
std::shared_ptr<void> allocate_pages(Index bytes, Contents contents = Contents::Zeros);

/// Asks for huge pages, which spare a large table most of its address translations.
void advise_huge_pages(void* start, std::size_t bytes);

template <class T>
void reserve_in_huge_pages(std::vector<T>& values, std::size_t capacity) {
  values.reserve(capacity);
  advise_huge_pages(values.data(), capacity * sizeof(T));
}

template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(Index size, Contents contents = Contents::Zeros)
      : pages_(allocate_pages(size * kBytes<T>, contents)) {}
  [[nodiscard]] T* data() const { return static_cast<T*>(pages_.get()); }
  [[nodiscard]] const std::shared_ptr<void>& owner() const { return pages_; }

 private:
  std::shared_ptr<void> pages_;
};

}  // namespace shardrun
