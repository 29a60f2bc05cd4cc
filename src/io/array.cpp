#include "shardrun/array.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <filesystem>
#include <functional>
#include <numeric>

#include "io/file.hpp"
#include "io/formats.hpp"
#include "io/strided.hpp"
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
  const char* integer = kind == 'u' ? "uint" : "int";
  return fmt::format("{}{}", kind == 'f' ? "float" : integer, 8 * bytes);
}

Array::Array(std::string name, DType dtype, Shape shape, std::shared_ptr<const Source> source)
    : name_(std::move(name)),
      dtype_(dtype),
      shape_(std::move(shape)),
      row_length_(shape_.empty() ? 1 : element_count({shape_.begin() + 1, shape_.end()})),
      source_(std::move(source)) {}

std::string path_of(const std::string& location) {
  const auto is_file = [](const std::string& path) {
    std::error_code ignored;
    return std::filesystem::is_regular_file(path, ignored);
  };
  if (is_file(location)) return location;
  // Both a path and a column's name may hold colons.
  for (auto colon = location.find(':'); colon != std::string::npos;
       colon = location.find(':', colon + 1)) {
    if (is_file(location.substr(0, colon))) return location.substr(0, colon);
  }
  return location;
}

namespace {

std::string extension_of(const std::string& path) {
  std::string extension = std::filesystem::path(path).extension();
  for (char& letter : extension)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return extension;
}

bool is_text(const std::string& path) {
  const std::string extension = extension_of(path);
  return extension == ".csv" || extension == ".tsv" || extension == ".txt";
}

}  // namespace

NamedArrays open_table(const std::string& path) {
  File::for_reading(path);
  if (!is_text(path)) refuse("{} has no named columns; give a .csv, .tsv or .txt file", path);
  return open_delimited_columns(path);
}

Array Array::open(const std::string& location) {
  const std::string path = path_of(location);
  const std::string selector = location.substr(std::min(path.size() + 1, location.size()));
  File::for_reading(path);  // A missing file is the first thing to say.
  const std::string extension = extension_of(path);
  if (is_text(path)) return open_delimited(path, selector);
  if (!selector.empty()) refuse("{} holds one array; leave out ':{}'", path, selector);
  if (extension == ".npy") return open_npy(path);
  if (extension == ".fvecs") return open_vecs(path, kDType<float>);
  if (extension == ".ivecs") return open_vecs(path, kDType<std::int32_t>);
  if (extension == ".bvecs") return open_vecs(path, kDType<std::uint8_t>);
  refuse("{}: unknown format; use .npy, .fvecs, .ivecs, .bvecs, .csv, .tsv or .txt", path);
}

Array Array::over(std::string name, DType dtype, Shape shape, const void* data,
                  std::shared_ptr<const void> owner) {
  if (!is_supported(dtype)) refuse("{}: {} is not a supported type", name, dtype.name());
  auto source = std::make_shared<StridedSource>(static_cast<const std::byte*>(data),
                                                Layout::packed(dtype, shape), std::move(owner));
  return {std::move(name), dtype, std::move(shape), std::move(source)};
}

Array Array::reshaped(Shape shape) const {
  if (element_count(shape) != size()) {
    refuse("{} is {}, which cannot be read as {}", name_, format_shape(shape_),
           format_shape(shape));
  }
  return {name_, dtype_, std::move(shape), source_};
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

void Array::refuse_value(Index element, const std::string& value, const std::string& remedy) const {
  refuse("{}, row {}{} (counting from 0): the value is {}; {}", name_, element / row_length_,
         row_length_ > 1 ? fmt::format(", column {}", element % row_length_) : "", value, remedy);
}

}  // namespace shardrun
