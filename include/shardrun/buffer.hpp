#pragma once

#include <cstddef>
#include <memory>

#include "shardrun/portable.hpp"

namespace shardrun {

/// Zeroed, page-aligned memory that is committed by the thread that first touches it, in huge
/// pages where it is large.
std::shared_ptr<void> allocate_pages(Index bytes);

template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(Index size) : pages_(allocate_pages(size * kBytes<T>)) {}
  [[nodiscard]] T* data() const { return static_cast<T*>(pages_.get()); }

 private:
  std::shared_ptr<void> pages_;
};

}  // namespace shardrun
