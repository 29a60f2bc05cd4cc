#pragma once

#include <memory>

#include "shardrun/array.hpp"

namespace shardrun {

struct Layout {
  DType dtype;
  Shape shape;
  /// In bytes.
  Shape strides;
  bool swapped = false;

  static Layout packed(DType dtype, const Shape& shape, bool fortran_order = false);
};

bool is_supported(DType dtype);

/// Elements at fixed strides in memory or in a mapped file.
class StridedSource : public Source {
 public:
  StridedSource(const std::byte* data, const Layout& layout, std::shared_ptr<const void> owner);

  [[nodiscard]] const std::byte* view(Range elements) const override;
  void copy(Range elements, Destination destination) const override;

 private:
  [[nodiscard]] const std::byte* address(Index element) const;
  template <class Stored, bool kSwapped, class T>
  void convert(Index first, std::span<T> out) const;

  const std::byte* data_;
  /// With unit axes dropped and adjoining axes joined, so the last axis is the longest run.
  Layout layout_;
  std::shared_ptr<const void> owner_;
};

}  // namespace shardrun
