#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "shardrun/blocks.hpp"

namespace shardrun {

using Shape = std::vector<Index>;

Index element_count(const Shape& shape);
std::string format_shape(const Shape& shape);

/// A stored element type, by NumPy's kind ('b', 'i', 'u' or 'f') and size.
struct DType {
  char kind = 'f';
  int bytes = 8;

  bool operator==(const DType&) const = default;
  [[nodiscard]] std::string name() const;
  /// Whether float32 holds every value of this type.
  [[nodiscard]] bool fits_float() const { return bytes <= (kind == 'f' ? 4 : 2); }
  /// Whether `other` holds every value of this type, or is a float that rounds it.
  [[nodiscard]] bool converts_to(DType other) const {
    if (other.kind == 'f' || kind == 'f') return other.kind == 'f';
    return kind == other.kind ? bytes <= other.bytes : kind != 'i' && bytes < other.bytes;
  }
};

template <class T>
inline constexpr DType kDType{std::is_floating_point_v<T> ? 'f' : (std::is_signed_v<T> ? 'i' : 'u'),
                              sizeof(T)};

/// For `Array::strided` and `Array::on_gpu`, which read it as float32.
inline constexpr DType kBfloat16{'B', 2};

/// Calls `visit` with a value of the narrowest compute type that holds `dtype`.
template <class Visit>
auto with_compute_type(DType dtype, const Visit& visit) {
  if (dtype.kind == 'f') return dtype.fits_float() ? visit(float{}) : visit(double{});
  if (dtype.converts_to(kDType<std::int32_t>)) return visit(std::int32_t{});
  return dtype.converts_to(kDType<Index>) ? visit(Index{}) : visit(std::uint64_t{});
}

/// What a reader has to say of an array, for the summary, the report and messages.
struct Provenance {
  /// Such as the header that was taken, and the lines that were skipped.
  std::vector<std::string> notes{};
  std::vector<std::string> column_names{};
  /// The files in order, each with its count of rows.
  std::vector<std::pair<std::string, Index>> files{};
  /// If the file could also be read in another shape, the refusal for an option that takes any.
  std::string doubt{};
  /// For text, the line that holds an element.
  std::function<Index(Index element)> line_of{};
};

/// Where elements lie in a GPU's memory.
struct GpuLayout {
  static constexpr std::size_t kMostAxes = 8;

  const void* data = nullptr;
  DType dtype;
  Shape shape;
  /// In bytes.
  Shape strides;
  /// The GPU's number in this process.
  int ordinal = 0;
  /// The cudaStream_t that writes the values. A call waits for its work so far.
  void* stream = nullptr;
};

class Array;
struct OwnRows;

/// Where an array's elements come from, numbered in C order. Safe to call from many threads.
class Source {
 public:
  /// The compute types that stored values are converted to. Bytes get them unconverted.
  using Destination =
      std::variant<std::span<float>, std::span<double>, std::span<std::int32_t>, std::span<Index>,
                   std::span<std::uint64_t>, std::span<std::byte>>;

  virtual ~Source() = default;
  /// The elements in place, if they are contiguous, aligned and in native byte order; else null.
  [[nodiscard]] virtual const std::byte* view(Range elements) const = 0;
  virtual void copy(Range elements, Destination destination) const = 0;
  /// Fails if the values may have changed since they were opened.
  virtual void require_unchanged() const {}
  /// If the elements come from other arrays: the one that holds `element`, and its place there.
  [[nodiscard]] virtual std::pair<const Array*, Index> origin(Index element) const {
    return {nullptr, element};
  }
  /// Null unless the elements lie in a GPU's memory.
  [[nodiscard]] virtual const GpuLayout* gpu_layout() const { return nullptr; }
  /// Null unless several ranks have each brought some of the rows.
  [[nodiscard]] virtual const OwnRows* own_rows() const { return nullptr; }
};

/// A read-only array of any size. Copies share the source, and only what is read is touched.
class Array {
 public:
  Array() = default;
  Array(std::string name, DType dtype, Shape shape, std::shared_ptr<const Source> source);

  /// Opens `PATH` or `PATH:SELECTOR`, with the globs and prefixes of docs/formats.md.
  /// The `threads` count the lines of a text file.
  static Array open(const std::string& location, int threads = 1);

  /// An array over C-order memory, which must outlive it unless `owner` keeps it alive.
  static Array over(std::string name, DType dtype, Shape shape, const void* data,
                    std::shared_ptr<const void> owner = nullptr);

  /// The same, with a step in bytes for each axis. Steps may be negative or zero.
  static Array strided(std::string name, DType dtype, Shape shape, Shape strides, const void* data,
                       std::shared_ptr<const void> owner = nullptr,
                       std::endian order = std::endian::native);

  /// The same, in a GPU's memory.
  static Array on_gpu(std::string name, GpuLayout layout,
                      std::shared_ptr<const void> owner = nullptr);

  template <class T>
  static Array of(std::string name, Shape shape, std::vector<T> values) {
    auto owner = std::make_shared<const std::vector<T>>(std::move(values));
    return over(std::move(name), kDType<T>, std::move(shape), owner->data(), owner);
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Source& source() const { return *source_; }
  /// False for an array that was made with no arguments.
  [[nodiscard]] bool has_source() const { return source_ != nullptr; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] Index size() const { return element_count(shape_); }
  [[nodiscard]] Index rows() const { return shape_.empty() ? 1 : shape_.front(); }
  [[nodiscard]] Index row_length() const { return row_length_; }

  [[nodiscard]] const Provenance& provenance() const;
  [[nodiscard]] Array with(Provenance provenance) const;

  /// A contiguous copy in the host's memory, which it owns.
  [[nodiscard]] Array copy() const;
  /// That, if it lies on a GPU, and otherwise itself. Of a sharded array it copies the own rows.
  [[nodiscard]] Array on_host() const;

  /// Of this shape: each element `each` times in turn, and then all of that again as often as fits.
  [[nodiscard]] Array broadcast(Shape shape, Index each = 1) const;
  /// A plain number, as often as `shape` needs it; any other array as it is.
  [[nodiscard]] Array spread_over(Shape shape) const {
    return shape_.empty() ? broadcast(std::move(shape)) : *this;
  }
  [[nodiscard]] Array renamed(std::string name) const {
    Array array = *this;
    array.name_ = std::move(name);
    return array;
  }
  [[nodiscard]] Array reshaped(Shape shape) const;
  [[nodiscard]] Array first_rows(Index count) const;
  /// Drops unit axes, leading ones first, until at most `axes` are left or none can go.
  [[nodiscard]] Array squeezed(std::size_t axes) const;

  /// As [size]. If that loses an axis, it refuses the array, and says what is `wanted`.
  [[nodiscard]] Array as_vector(const std::string& wanted) const;

  /// As a vector. It refuses another shape, or another length than that of `other`.
  [[nodiscard]] Array as_column_beside(const Array& other) const;
  void require_unchanged() const { source_->require_unchanged(); }

  /// Elements as T, in place where possible and otherwise converted into `scratch`.
  template <class T>
  std::span<const T> elements(Range range, std::vector<T>& scratch) const {
    constexpr bool kIsRaw = std::is_same_v<T, std::byte>;
    const auto count = static_cast<std::size_t>(range.size() * (kIsRaw ? dtype_.bytes : 1));
    if (count == 0) return {};
    if (kIsRaw || dtype_ == kDType<T>) {
      if (const auto* data = source_->view(range)) return {reinterpret_cast<const T*>(data), count};
    }
    if (scratch.size() < count) scratch.resize(count);
    source_->copy(range, std::span<T>(scratch.data(), count));
    return {scratch.data(), count};
  }

  template <class T>
  std::span<const T> read(Range rows, std::vector<T>& scratch) const {
    return elements({rows.begin * row_length_, rows.end * row_length_}, scratch);
  }

  /// All elements in place, as a job's outputs have them. It refuses another type or layout.
  template <class T>
  [[nodiscard]] std::span<const T> span() const& {
    return {reinterpret_cast<const T*>(view_as(kDType<T>)), static_cast<std::size_t>(size())};
  }
  template <class T>
  void span() && = delete;

  template <class T>
  [[nodiscard]] std::vector<T> to_vector() const {
    std::vector<T> values(size());
    copy_to(std::span<T>(values));
    return values;
  }

  /// Some elements as float64, or one.
  [[nodiscard]] std::vector<double> values(Range range) const {
    std::vector<double> wide(range.size());
    copy_to(range.begin, std::span(wide));
    return wide;
  }
  [[nodiscard]] double value(Index element) const {
    double wide = 0;
    copy_to(element, std::span(&wide, 1));
    return wide;
  }

  /// Like `values`, but it refuses NaN and infinity.
  [[nodiscard]] std::vector<double> finite_values(Range range) const {
    std::vector<double> wide = values(range);
    require_finite(range.begin, std::span(wide));
    return wide;
  }
  [[nodiscard]] std::vector<double> finite_values() const { return finite_values({0, size()}); }

  /// Like `elements`, but it refuses NaN and infinity.
  template <class T>
  std::span<const T> finite_elements(Range range, std::vector<T>& scratch) const {
    const auto found = elements(range, scratch);
    require_finite(range.begin, found);
    return found;
  }

  void copy_to(Source::Destination destination) const {
    if (size() > 0) source_->copy({0, size()}, destination);
  }

  template <class T>
  void copy_to(Index first, std::span<T> destination) const {
    const Index count = std::ssize(destination) / (std::is_same_v<T, std::byte> ? dtype_.bytes : 1);
    if (count > 0) source_->copy({first, first + count}, destination);
  }

  /// Starts moving a row towards the cache, if it is stored in one piece.
  void prefetch(Index row) const;

  /// Refuses NaN and infinity among `values`, which start at element `first`, by file and row.
  template <class T>
  void require_finite(Index first, std::span<T> values) const {
    for (const auto& value : values) {
      if (!std::isfinite(value))
        refuse_value(first + (&value - values.data()), std::isnan(value) ? "NaN" : "infinite",
                     "remove or replace it");
    }
  }
  /// Refuses the first of `values`, which start at element `first`, whose place there fails
  /// `holds`.
  void require_each(Index first, std::span<const double> values, const std::string& remedy,
                    const std::function<bool(Index)>& holds) const;
  [[noreturn]] void refuse_value(Index element, const std::string& value,
                                 const std::string& remedy) const;

 private:
  [[nodiscard]] const std::byte* view_as(DType dtype) const;

  std::string name_;
  DType dtype_;
  Shape shape_{0};
  Index row_length_ = 1;
  std::shared_ptr<const Source> source_;
  std::shared_ptr<const Provenance> provenance_;
};

/// This rank's part of a sharded array.
struct OwnRows {
  Array array;
  Range rows;
  Index all_rows = 0;
};

using NamedArrays = std::vector<std::pair<std::string, Array>>;

}  // namespace shardrun
