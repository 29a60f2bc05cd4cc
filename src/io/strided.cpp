#include "io/strided.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>

#include "io/complex.hpp"
#include "io/half.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

/// Calls `visit` with a value of the C++ type that stores `dtype`; false if there is none.
template <class Visit>
bool with_stored_type(DType dtype, const Visit& visit) {
  if (dtype == DType{'b', 1}) dtype.kind = 'u';
  if (dtype == DType{'f', 2}) return visit(Half{}), true;
  return std::apply(
      [&](auto... type) {
        return ((dtype == kDType<decltype(type)> && (visit(type), true)) || ...);
      },
      std::tuple<float, double, long double, std::int8_t, std::uint8_t, std::int16_t, std::uint16_t,
                 std::int32_t, std::uint32_t, std::int64_t, std::uint64_t>());
}

template <class T, class Stored, bool kSwapped>
T load(const std::byte* at) {
  std::array<std::byte, sizeof(Stored)> bytes;
  std::memcpy(bytes.data(), at, sizeof(Stored));
  if constexpr (kSwapped) std::reverse(bytes.begin(), bytes.end());
  Stored value;
  std::memcpy(&value, bytes.data(), sizeof(Stored));
  if constexpr (std::is_same_v<Stored, Half> && !std::is_same_v<T, Half>) {
    return static_cast<T>(static_cast<float>(value));
  } else {
    return static_cast<T>(value);
  }
}

}  // namespace

bool is_supported(DType dtype) {
  if (is_complex(dtype)) return dtype.bytes == 8 || dtype.bytes == 16;
  return with_stored_type(dtype, [](auto /*type*/) {});
}

Index claimed_bytes(const std::string& name, DType dtype, const Shape& shape) {
  constexpr std::size_t kMostAxes = 32;
  if (shape.size() > kMostAxes)
    refuse("{} has {} axes, and the limit is {}; reshape it", name, shape.size(), kMostAxes);
  Index extent = 16;
  for (const Index length : shape) {
    if (length < 0 || __builtin_mul_overflow(extent, std::max<Index>(length, 1), &extent))
      refuse("{}: the header is damaged, as no array is {}; save it again", name,
             format_shape(shape));
  }
  return element_count(shape) * dtype.bytes;
}

void require_whole(const std::string& name, DType dtype, const Shape& shape, Index held) {
  if (const Index bytes = claimed_bytes(name, dtype, shape); bytes > held) {
    refuse("{} is truncated: {} {} needs {} bytes and it has {}; copy or save it again", name,
           dtype.name(), format_shape(shape), bytes, std::max<Index>(held, 0));
  }
}

Array mapped_array(const std::string& name, const std::shared_ptr<const Mapping>& mapping,
                   Index offset, DType dtype, const Shape& shape, bool swapped,
                   bool fortran_order) {
  const Index size = std::ssize(mapping->bytes());
  require_whole(name, dtype, shape, offset < 0 || offset > size ? -1 : size - offset);
  Layout layout = Layout::packed(dtype, shape, fortran_order);
  layout.swapped = swapped && dtype.bytes > 1;
  return {name, dtype, shape, std::make_shared<MappedSource>(mapping, offset, layout)};
}

Array widened_bfloat16(const Array& bits) {
  struct Widening final : Source {
    explicit Widening(Array given) : bits(std::move(given)) {}

    [[nodiscard]] const std::byte* view(Range /*elements*/) const override { return nullptr; }
    void copy(Range elements, Destination destination) const override {
      auto* direct = std::get_if<std::span<float>>(&destination);
      std::vector<float> floats(direct != nullptr ? 0 : elements.size());
      float* out = direct != nullptr ? direct->data() : floats.data();
      std::vector<std::byte> scratch;
      const std::byte* from = bits.elements(elements, scratch).data();
      for (Index i = 0; i < elements.size(); ++i)
        out[i] =
            std::bit_cast<float>(load<std::uint32_t, std::uint16_t, false>(from + 2 * i) << 16U);
      if (direct == nullptr)
        Array::over("", kDType<float>, {elements.size()}, out).copy_to(destination);
    }
    void require_unchanged() const override { bits.require_unchanged(); }

    Array bits;
  };
  return {bits.name(), kDType<float>, bits.shape(), std::make_shared<Widening>(bits)};
}

Layout Layout::packed(DType dtype, const Shape& shape, bool fortran_order) {
  Shape strides(shape.size());
  Index stride = dtype.bytes;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const std::size_t axis = fortran_order ? i : shape.size() - 1 - i;
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return {dtype, shape, strides};
}

StridedSource::StridedSource(const std::byte* data, const Layout& layout,
                             std::shared_ptr<const void> owner)
    : data_(data), layout_{layout.dtype, {}, {}, layout.swapped}, owner_(std::move(owner)) {
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    const Index length = layout.shape[axis];
    if (length == 1) continue;
    if (!layout_.shape.empty() && layout_.strides.back() == length * layout.strides[axis]) {
      layout_.shape.back() *= length;
      layout_.strides.back() = layout.strides[axis];
    } else {
      layout_.shape.push_back(length);
      layout_.strides.push_back(layout.strides[axis]);
    }
  }
  if (layout_.shape.empty()) layout_ = {layout.dtype, {1}, {layout.dtype.bytes}, layout.swapped};
}

const std::byte* StridedSource::address(Index element) const {
  Index offset = 0;
  for (std::size_t axis = layout_.shape.size() - 1; axis > 0; --axis) {
    offset += element % layout_.shape[axis] * layout_.strides[axis];
    element /= layout_.shape[axis];
  }
  return data_ + offset + element * layout_.strides.front();
}

const std::byte* StridedSource::view(Range elements) const {
  const Index run = layout_.shape.back();
  const bool in_one_run =
      layout_.shape.size() == 1 || elements.begin % run + elements.size() <= run;
  if (layout_.swapped || layout_.strides.back() != layout_.dtype.bytes || !in_one_run) {
    return nullptr;
  }
  const std::byte* at = address(elements.begin);
  return (reinterpret_cast<std::uintptr_t>(at) & (layout_.dtype.bytes - 1U)) == 0 ? at : nullptr;
}

template <class Stored, bool kSwapped, class T>
void StridedSource::convert(Index first, std::span<T> out) const {
  constexpr Index kRunsAtOnce = 16;
  const Index run = layout_.shape.back();
  const Index stride = layout_.strides.back();
  for (Index done = 0; done < std::ssize(out);) {
    const Index left = std::ssize(out) - done;
    const Index count = std::min(left, run - (first + done) % run);
    const std::byte* from = address(first + done);
    T* to = &out[done];
    Index runs = 1;
    if constexpr (std::is_same_v<Stored, Half> && std::is_same_v<T, float> && !kSwapped) {
      if (stride == kBytes<Stored>) {
        widen_halves(from, {to, static_cast<std::size_t>(count)});
        done += count;
        continue;
      }
    }
    if (stride == kBytes<Stored>) {
      for (Index i = 0; i < count; ++i)
        to[i] = load<T, Stored, kSwapped>(from + i * kBytes<Stored>);
    } else {
      // In a Fortran-order matrix, neighbouring rows share their cache lines.
      if (layout_.shape.size() == 2 && count == run) runs = std::min(left / run, kRunsAtOnce);
      const Index run_stride = layout_.strides.front();
      for (Index i = 0; i < count; ++i) {
        for (Index r = 0; r < runs; ++r) {
          to[r * run + i] = load<T, Stored, kSwapped>(from + i * stride + r * run_stride);
        }
      }
    }
    done += runs * count;
  }
}

void StridedSource::copy(Range elements, Destination destination) const {
  if (is_complex(layout_.dtype)) {
    if (!std::holds_alternative<std::span<std::byte>>(destination)) refuse_complex("an array");
    Layout parts = layout_;
    parts.dtype = {'f', layout_.dtype.bytes / 2};
    parts.shape.push_back(2);
    parts.strides.push_back(parts.dtype.bytes);
    return StridedSource(data_, parts, nullptr)
        .copy({2 * elements.begin, 2 * elements.end}, destination);
  }
  with_stored_type(layout_.dtype, [&]<class Stored>(Stored /*type*/) {
    const auto fill = [&](auto out) {
      layout_.swapped ? convert<Stored, true>(elements.begin, out)
                      : convert<Stored, false>(elements.begin, out);
    };
    std::visit(
        [&]<class T>(std::span<T> out) {
          if constexpr (std::is_same_v<T, std::byte>) {
            fill(std::span(reinterpret_cast<Stored*>(out.data()), elements.size()));
          } else {
            fill(out);
          }
        },
        destination);
  });
}

}  // namespace shardrun
