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
class VecsSource final : public MappedSource {
 public:
  VecsSource(std::string path, const Layout& layout, const std::shared_ptr<const Mapping>& mapping)
      : MappedSource(mapping, kPrefixBytes, layout),
        path_(std::move(path)),

        length_(layout.shape[1]),
        row_bytes_(layout.strides[0]) {}

  [[nodiscard]] const std::byte* view(Range elements) const override {
    const std::byte* data = MappedSource::view(elements);
    if (data != nullptr) check(elements);
    return data;
  }

  void copy(Range elements, Destination destination) const override {
    MappedSource::copy(elements, destination);
    check(elements);
  }

 private:
  void check(Range elements) const {
    for (Index row = elements.begin / length_; row * length_ < elements.end; ++row) {
      const Index length = length_at(mapping(), row * row_bytes_);
      if (length != length_) {
        refuse("{}, row {}: it claims {} values and row 0 has {}; all rows must be equally long",
               path_, row, length, length_);
      }
    }
  }

  std::string path_;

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

Array open_bin(const std::string& path, DType dtype) {
  const auto mapping = std::make_shared<const Mapping>(File::for_reading(path));
  const Index data = std::ssize(mapping->bytes()) - 2 * kPrefixBytes;
  if (data < 0)
    refuse("{} is truncated: it lacks its count of rows and their length; copy it again", path);
  const auto count_at = [&](Index offset) {
    return Index{static_cast<std::uint32_t>(length_at(*mapping, offset))};
  };
  Array array =
      mapped_array(path, mapping, 2 * kPrefixBytes, dtype, {count_at(0), count_at(kPrefixBytes)});
  // A file of true neighbours has their distances after them.
  const Index bytes = array.size() * dtype.bytes;
  if (data != bytes && (dtype != kDType<std::int32_t> || data != 2 * bytes)) {
    refuse("{} has {} bytes after its {} {} array; check that the extension fits the type", path,
           data - bytes, dtype.name(), format_shape(array.shape()));
  }
  return array;
}

}  // namespace shardrun
