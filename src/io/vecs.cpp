#include <cstring>

#include "io/file.hpp"
#include "io/formats.hpp"
#include "io/strided.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

constexpr Index kPrefixBytes = 4;

Index length_at(const Mapping& mapping, Index offset) {
  std::int32_t length = 0;
  std::memcpy(&length, &mapping.bytes()[offset], kPrefixBytes);
  return length;
}

/// Checks each row's own length as the row is read.
class VecsSource final : public StridedSource {
 public:
  VecsSource(std::string path, const Layout& layout, const std::shared_ptr<const Mapping>& mapping)
      : StridedSource(mapping->bytes().data() + kPrefixBytes, layout, mapping),
        path_(std::move(path)),
        mapping_(*mapping),
        length_(layout.shape[1]),
        row_bytes_(layout.strides[0]) {}

  [[nodiscard]] const std::byte* view(Range elements) const override {
    const std::byte* data = StridedSource::view(elements);
    if (data != nullptr) check(elements);
    return data;
  }

  void copy(Range elements, Destination destination) const override {
    StridedSource::copy(elements, destination);
    check(elements);
  }

 private:
  void check(Range elements) const {
    for (Index row = elements.begin / length_; row * length_ < elements.end; ++row) {
      const Index length = length_at(mapping_, row * row_bytes_);
      if (length != length_) {
        refuse("{}, row {}: it claims {} values and row 0 has {}; all rows must be equally long",
               path_, row, length, length_);
      }
    }
  }

  std::string path_;
  const Mapping& mapping_;
  Index length_;
  Index row_bytes_;
};

}  // namespace

Array open_vecs(const std::string& path, DType dtype) {
  const auto mapping = std::make_shared<const Mapping>(File::for_reading(path));
  const Index size = std::ssize(mapping->bytes());
  if (size == 0) return Array::over(path, dtype, {0, 0}, nullptr);
  const Index length = size < kPrefixBytes ? 0 : length_at(*mapping, 0);
  const Index row_bytes = kPrefixBytes + length * dtype.bytes;
  if (length <= 0 || size % row_bytes != 0) {
    refuse("{}: {} bytes are not whole rows of {} {} values; it is truncated or in another format",
           path, size, length, dtype.name());
  }
  const Layout layout{dtype, {size / row_bytes, length}, {row_bytes, dtype.bytes}};
  return {path, dtype, layout.shape, std::make_shared<VecsSource>(path, layout, mapping)};
}

}  // namespace shardrun
