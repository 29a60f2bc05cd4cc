#include "runtime/gpu_arrays.hpp"

#include "io/complex.hpp"
#include "io/strided.hpp"
#include "runtime/gpu_module.hpp"
#include "shardrun/buffer.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

class GpuSource final : public Source {
 public:
  GpuSource(GpuLayout layout, DType dtype, std::shared_ptr<const void> owner)
      : layout_(std::move(layout)), dtype_(dtype), owner_(std::move(owner)) {}

  [[nodiscard]] const std::byte* view(Range /*elements*/) const override { return nullptr; }
  void copy(Range elements, Destination destination) const override {
    if (const auto* raw = std::get_if<std::span<std::byte>>(&destination))
      return gpu_module().download(layout_, elements, dtype_, raw->data());
    const Buffer<std::byte> stored(elements.size() * dtype_.bytes);
    gpu_module().download(layout_, elements, dtype_, stored.data());
    Array::over("", dtype_, {elements.size()}, stored.data()).copy_to(destination);
  }
  [[nodiscard]] const GpuLayout* gpu_layout() const override { return &layout_; }

 private:
  GpuLayout layout_;
  DType dtype_;
  std::shared_ptr<const void> owner_;
};

/// A sharded array whose own rows are read from a copy on the host.
class OwnCopySource final : public Source {
 public:
  OwnCopySource(Array whole, OwnRows own) : whole_(std::move(whole)), own_(std::move(own)) {}

  [[nodiscard]] const std::byte* view(Range elements) const override {
    const auto [source, range] = holder_of(elements);
    return source.view(range);
  }
  void copy(Range elements, Destination destination) const override {
    const auto [source, range] = holder_of(elements);
    source.copy(range, destination);
  }
  [[nodiscard]] const OwnRows* own_rows() const override { return &own_; }

 private:
  [[nodiscard]] std::pair<const Source&, Range> holder_of(Range elements) const {
    const Index first = own_.rows.begin * own_.array.row_length();
    if (elements.begin < first || elements.end > first + own_.array.size())
      return {whole_.source(), elements};
    return {own_.array.source(), {elements.begin - first, elements.end - first}};
  }

  Array whole_;
  OwnRows own_;
};

/// Of a sharded array, that of this rank's rows.
const GpuLayout* gpu_layout_of(const Array& array) {
  if (!array.has_source()) return nullptr;
  const OwnRows* own = array.source().own_rows();
  return (own != nullptr ? own->array : array).source().gpu_layout();
}

}  // namespace

Array Array::on_gpu(std::string name, GpuLayout layout, std::shared_ptr<const void> owner) {
  const DType dtype = layout.dtype == kBfloat16 ? kDType<float> : layout.dtype;
  if (!is_supported(dtype) || (dtype.bytes > 8 && !is_complex(dtype)))
    refuse("{}: {} is not a supported type on a GPU", name, dtype.name());
  if (layout.strides.size() != layout.shape.size() || layout.shape.size() > GpuLayout::kMostAxes) {
    refuse("{} is {}; on a GPU it needs a stride for each axis, and {} axes at most", name,
           format_shape(layout.shape), GpuLayout::kMostAxes);
  }
  const auto is_aligned = [&](Index bytes) { return bytes % layout.dtype.bytes == 0; };
  if (!is_aligned(reinterpret_cast<Index>(layout.data)) ||
      !std::ranges::all_of(layout.strides, is_aligned))
    refuse("{} is not aligned to its elements, as a GPU needs; copy it first", name);
  Shape shape = layout.shape;
  return {std::move(name), dtype, std::move(shape),
          std::make_shared<GpuSource>(std::move(layout), dtype, std::move(owner))};
}

Array Array::on_host() const {
  if (gpu_layout_of(*this) == nullptr) return *this;
  const OwnRows* own = source_->own_rows();
  if (own == nullptr) return copy();
  return {name_, dtype_, shape_,
          std::make_shared<OwnCopySource>(
              *this, OwnRows{settled(own->array).copy(), own->rows, own->all_rows})};
}

Array settled(const Array& array) {
  if (array.source().gpu_layout() == nullptr) return array;
  GpuLayout layout = *array.source().gpu_layout();
  layout.stream = nullptr;
  return {array.name(), array.dtype(), array.shape(),
          std::make_shared<GpuSource>(layout, array.dtype(), std::make_shared<const Array>(array))};
}

const GpuLayout* first_on_gpu(const Arguments& arguments) {
  const GpuLayout* first = nullptr;
  Arguments::for_each_array(arguments, [&](const std::string& /*option*/, const Array& array) {
    if (first == nullptr) first = gpu_layout_of(array);
  });
  return first;
}

Array to_gpu(const Array& array, int ordinal) {
  std::vector<std::byte> scratch;
  const auto memory = gpu_module().upload(array.elements({0, array.size()}, scratch), ordinal);
  return Array::on_gpu(array.name(),
                       {memory.get(), array.dtype(), array.shape(),
                        Layout::packed(array.dtype(), array.shape()).strides, ordinal},
                       memory);
}

void stage_inputs(Arguments& arguments, const std::vector<Option>& options,
                  std::optional<int> ordinal) {
  Arguments::for_each_array(arguments, [&](const std::string& option, Array& array) {
    const GpuLayout* layout = gpu_layout_of(array);
    if (layout == nullptr) return;
    gpu_module().wait_for(*layout);
    const int holder = layout->ordinal;
    array = settled(array);
    if (!std::ranges::find(options, option, &Option::name)->is_read_on_gpu || holder != ordinal)
      array = array.on_host();
  });
}

}  // namespace shardrun
