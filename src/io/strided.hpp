#pragma once

#include <memory>

#include "io/file.hpp"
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

/// The bytes of the array that a file's header claims. It refuses a shape that no array has.
Index claimed_bytes(const std::string& name, DType dtype, const Shape& shape);

/// Refuses a file that has only `held` bytes for a larger array.
void require_whole(const std::string& name, DType dtype, const Shape& shape, Index held);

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

class MappedSource : public StridedSource {
 public:
  MappedSource(const std::shared_ptr<const Mapping>& mapping, Index offset, const Layout& layout)
      : StridedSource(mapping->bytes().data() + offset, layout, mapping), mapping_(*mapping) {}

  void require_unchanged() const override { mapping_.require_unchanged(); }

 protected:
  [[nodiscard]] const Mapping& mapping() const { return mapping_; }

 private:
  const Mapping& mapping_;
};

/// A packed array at `offset` in a file. It refuses a file that ends too soon.
Array mapped_array(const std::string& name, const std::shared_ptr<const Mapping>& mapping,
                   Index offset, DType dtype, const Shape& shape, bool swapped = false,
                   bool fortran_order = false);

/// As float32, from an array that has bfloat16's bits as uint16.
Array widened_bfloat16(const Array& bits);

}  // namespace shardrun
