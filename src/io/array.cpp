#include "shardrun/array.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "io/strided.hpp"
#include "shardrun/buffer.hpp"
#include "shardrun/error.hpp"

namespace shardrun {

Index element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies());
}

std::string format_shape(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

std::string DType::name() const {
  if (kind == 'b') return "bool";
  if (kind == 'c') return fmt::format("complex{}", 8 * bytes);
  const char* integer = kind == 'u' ? "uint" : "int";
  return fmt::format("{}{}", kind == 'f' ? "float" : integer, 8 * bytes);
}

Array::Array(std::string name, DType dtype, Shape shape, std::shared_ptr<const Source> source)
    : name_(std::move(name)),
      dtype_(dtype),
      shape_(std::move(shape)),
      row_length_(shape_.empty() ? 1 : element_count({shape_.begin() + 1, shape_.end()})),
      source_(std::move(source)) {}

Array Array::over(std::string name, DType dtype, Shape shape, const void* data,
                  std::shared_ptr<const void> owner) {
  Shape strides = Layout::packed(dtype, shape).strides;
  return strided(std::move(name), dtype, std::move(shape), std::move(strides), data,
                 std::move(owner));
}

Array Array::strided(std::string name, DType dtype, Shape shape, Shape strides, const void* data,
                     std::shared_ptr<const void> owner, std::endian order) {
  if (dtype == kBfloat16) {
    return widened_bfloat16(strided(std::move(name), kDType<std::uint16_t>, std::move(shape),
                                    std::move(strides), data, std::move(owner), order));
  }
  if (!is_supported(dtype)) refuse("{}: {} is not a supported type", name, dtype.name());
  if (strides.size() != shape.size())
    refuse("{} is {}, and needs a stride for each axis", name, format_shape(shape));
  auto source = std::make_shared<StridedSource>(
      static_cast<const std::byte*>(data),
      Layout{dtype, shape, std::move(strides), order != std::endian::native && dtype.bytes > 1},
      std::move(owner));
  return {std::move(name), dtype, std::move(shape), std::move(source)};
}

Array Array::copy() const {
  const Buffer<std::byte> bytes(size() * dtype_.bytes);
  copy_to(std::span(bytes.data(), size() * dtype_.bytes));
  Array copied = over(name_, dtype_, shape_, bytes.data(), bytes.owner());
  copied.provenance_ = provenance_;
  return copied;
}

const std::byte* Array::view_as(DType dtype) const {
  if (size() == 0) return nullptr;
  const std::byte* data = dtype == dtype_ ? source_->view({0, size()}) : nullptr;
  if (data == nullptr)
    refuse("{} is not contiguous {} on the host; copy it with to_vector", name_, dtype.name());
  return data;
}

Array Array::reshaped(Shape shape) const {
  if (element_count(shape) != size()) {
    refuse("{} is {}, which cannot be read as {}", name_, format_shape(shape_),
           format_shape(shape));
  }
  Array array(name_, dtype_, std::move(shape), source_);
  array.provenance_ = provenance_;
  return array;
}

const Provenance& Array::provenance() const {
  static const Provenance none;
  return provenance_ ? *provenance_ : none;
}

Array Array::with(Provenance provenance) const {
  Array array = *this;
  array.provenance_ = std::make_shared<const Provenance>(std::move(provenance));
  return array;
}

Array Array::first_rows(Index count) const {
  Shape shape = shape_;
  if (!shape.empty()) shape.front() = std::min(count, rows());
  return {name_, dtype_, std::move(shape), source_};
}

Array Array::as_column_beside(const Array& other) const {
  Array column = as_vector("a column has one value for each row");
  if (size() != other.size())
    refuse("{} has {} rows and {} has {}; they must agree", name_, size(), other.name_,
           other.size());
  return column;
}

Array Array::squeezed(std::size_t axes) const {
  Shape shape = shape_;
  while (shape.size() > axes) {
    const auto unit = std::find(shape.begin(), shape.end(), 1);
    if (unit == shape.end()) break;
    shape.erase(unit);
  }
  return reshaped(shape);
}

Array Array::as_vector(const std::string& wanted) const {
  if (size() > 0 && squeezed(1).shape().size() > 1)
    refuse("{} is {}; {}", name_, format_shape(shape_), wanted);
  return reshaped({size()});
}

void Array::prefetch(Index row) const {
  constexpr Index kCacheLine = 64;
  const std::byte* data = source_->view({row * row_length_, (row + 1) * row_length_});
  if (data == nullptr) return;
  const Index bytes = std::min(row_length_ * dtype_.bytes, 2 * kKiB);
  for (Index at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(data + at);
}

void Array::require_each(Index first, std::span<const double> values, const std::string& remedy,
                         const std::function<bool(Index)>& holds) const {
  for (Index i = 0; i < std::ssize(values); ++i) {
    if (!holds(i)) refuse_value(first + i, fmt::format("{}", values[i]), remedy);
  }
}

void Array::refuse_value(Index element, const std::string& value, const std::string& remedy) const {
  if (const auto [part, place] = source_->origin(element); part != nullptr)
    part->refuse_value(place, value, remedy);
  std::string place = fmt::format("row {}", element / row_length_);
  if (shape_.size() > 2) {
    Shape index = shape_;
    Index rest = element;
    for (auto axis = index.rbegin(); axis != index.rend(); ++axis)
      *axis = std::exchange(rest, rest / *axis) % *axis;
    place = "at " + format_shape(index);
  } else if (row_length_ > 1) {
    place += fmt::format(", column {}", element % row_length_);
  }
  const auto& line_of = provenance().line_of;
  refuse("{}, {} (counting from 0){}: the value is {}; {}", name_, place,
         line_of ? fmt::format(", on line {}", line_of(element)) : "", value, remedy);
}

}  // namespace shardrun
