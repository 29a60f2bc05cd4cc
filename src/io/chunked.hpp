// Arrays that are stored in equal boxes, each packed in C order and lying anywhere in memory.
#pragma once

#include <memory>

#include "io/strided.hpp"

namespace shardrun {

/// Chunks are numbered in C order. Those at an edge are stored whole.
class Chunks {
 public:
  virtual ~Chunks() = default;
  /// Gives the addresses of consecutive chunks. Safe to call from many threads.
  virtual void locate(Index first, std::span<const std::byte*> addresses) const = 0;
  virtual void require_unchanged() const = 0;
};

/// `layout` is that of the whole array, were it packed.
Array chunked_array(const std::string& name, const Layout& layout, const Shape& chunk,
                    std::shared_ptr<const Chunks> chunks);

}  // namespace shardrun
