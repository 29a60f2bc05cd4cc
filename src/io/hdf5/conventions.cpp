#include "io/hdf5/conventions.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "io/formats.hpp"
#include "io/hdf5/handle.hpp"
#include "io/strided.hpp"

namespace shardrun {
namespace {

/// netCDF's, for floats that were never written.
constexpr double kDefaultFill = 9.969209968386869e36;

bool has(hid_t object, const char* attribute) {
  return H5Aexists(object, attribute) > 0;
}

std::vector<double> numbers_of(const std::string& name, hid_t object, const char* attribute) {
  if (!has(object, attribute)) return {};
  const Handle opened(H5Aopen(object, attribute, H5P_DEFAULT), name);
  const auto count = H5Sget_simple_extent_npoints(Handle(H5Aget_space(opened), name));
  if (count < 1 || count > 16)
    refuse("{} has {} values for its {}; give one", name, count, attribute);
  std::vector<double> values(count);
  checked(H5Aread(opened, H5T_NATIVE_DOUBLE, values.data()), name + "'s " + attribute,
          "make that a number");
  return values;
}

std::string matlab_class(const std::string& name, hid_t object) {
  if (!has(object, "MATLAB_class")) return "";
  const Handle opened(H5Aopen(object, "MATLAB_class", H5P_DEFAULT), name);
  const Handle type(H5Aget_type(opened), name);
  std::array<char, 256> text{};
  if (H5Tis_variable_str(type) != 0 || H5Aget_storage_size(opened) >= text.size())
    refuse("{} has a MATLAB_class that MATLAB does not write; remove it", name);
  checked(H5Aread(opened, type, text.data()), name);
  return text.data();
}

/// The CF conventions' packed data.
struct Unpacked final : Source {
  [[nodiscard]] const std::byte* view(Range /*elements*/) const override { return nullptr; }
  void copy(Range elements, Destination destination) const override {
    std::vector<double> values = stored.values(elements);
    for (double& value : values) {
      if (std::ranges::count(missing, value) > 0) {
        value = NAN;
      } else if (stored.dtype().kind != 'f' && std::abs(value) >= 0x1p53) {
        stored.refuse_value(elements.begin + (&value - values.data()), "beyond 2^53",
                            "floats would round it, so remove the fill value and the scale");
      } else if (scale != 1 || offset != 0) {
        value = value * scale + offset;
      }
    }
    const Array wide = Array::over("", kDType<double>, {elements.size()}, values.data());
    const auto* bytes = std::get_if<std::span<std::byte>>(&destination);
    wide.copy_to(bytes != nullptr && dtype == kDType<float>
                     ? std::span(reinterpret_cast<float*>(bytes->data()), values.size())
                     : destination);
  }
  void require_unchanged() const override { stored.require_unchanged(); }

  Array stored;
  DType dtype;
  double scale = 1;
  double offset = 0;
  std::vector<double> missing;
};

Array unpacked(const Array& stored, hid_t dataset) {
  const auto source = std::make_shared<Unpacked>();
  source->stored = stored;
  for (const double scale : numbers_of(stored.name(), dataset, "scale_factor"))
    source->scale = scale;
  for (const double offset : numbers_of(stored.name(), dataset, "add_offset"))
    source->offset = offset;
  const bool is_single = stored.dtype() == kDType<float>;
  for (const char* attribute : {"_FillValue", "missing_value"}) {
    for (const double value : numbers_of(stored.name(), dataset, attribute)) {
      if (!std::isnan(value))
        source->missing.push_back(is_single ? static_cast<float>(value) : value);
    }
  }
  double fill = 0;
  H5Pget_fill_value(Handle(H5Dget_create_plist(dataset), stored.name()), H5T_NATIVE_DOUBLE, &fill);
  if (fill == kDefaultFill) source->missing.push_back(fill);
  const bool scales = source->scale != 1 || source->offset != 0;
  if (!scales && source->missing.empty()) return stored;
  source->dtype = is_single && !scales ? kDType<float> : kDType<double>;
  return Array(stored.name(), source->dtype, stored.shape(), source)
      .with({.notes = {
                 scales ? fmt::format("scaled by {} and offset by {}, with any fill value as NaN",
                                      source->scale, source->offset)
                        : "its fill value is read as NaN"}});
}

}  // namespace

void require_plain_matlab(const std::string& name, hid_t object) {
  const std::string kind = matlab_class(name, object);
  const bool is_plain = kind.empty() || kind == "double" || kind == "single" || kind == "logical" ||
                        kind == "struct" || kind.starts_with("int") || kind.starts_with("uint");
  if (has(object, "MATLAB_sparse")) refuse("{} is a sparse MATLAB matrix; save full() of it", name);
  if (!is_plain || has(object, "MATLAB_object_decode"))
    refuse("{} is a MATLAB {}; save a numeric matrix", name, kind);
}

std::function<Array()> as_written(const Array& stored, hid_t dataset) {
  if (!has(dataset, "MATLAB_class")) return [array = unpacked(stored, dataset)] { return array; };
  if (!has(dataset, "MATLAB_empty")) return [stored] { return transposed(stored); };
  // An empty matrix stores its dimensions in place of its values.
  return [stored] {
    const Shape shape = stored.size() <= H5S_MAX_RANK && stored.dtype().kind != 'f'
                            ? stored.to_vector<Index>()
                            : Shape{1};
    if (claimed_bytes(stored.name(), kDType<double>, shape) > 0)
      refuse("{} is marked empty, and is not; save it again", stored.name());
    return Array::over(stored.name(), kDType<double>, shape, nullptr);
  };
}

}  // namespace shardrun
