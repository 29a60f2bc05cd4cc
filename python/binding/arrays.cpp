#include "binding/arrays.hpp"

#include <nanobind/ndarray.h>

#include <array>

#include "binding/gil.hpp"
#include "shardrun/error.hpp"

namespace shardrun::python {
namespace {

using Code = nb::dlpack::dtype_code;
constexpr std::array<std::pair<char, Code>, 6> kKinds{{{'f', Code::Float},
                                                       {'c', Code::Complex},
                                                       {'i', Code::Int},
                                                       {'u', Code::UInt},
                                                       {'b', Code::Bool},
                                                       {'B', Code::Bfloat}}};

[[noreturn]] void refuse_type(const std::string& name) {
  refuse("{} must hold real numbers: floats, integers or booleans", name);
}

/// From a format of Python's struct module, such as "<f".
char kind_of(const std::string& name, std::string_view format) {
  if (format.find_first_of("@=<>!^") == 0) format.remove_prefix(1);
  if (format == "Zf" || format == "Zd") return 'c';
  for (const auto& [letters, kind] :
       {std::pair{"efdg", 'f'}, {"bhilqn", 'i'}, {"BHILQN", 'u'}, {"?", 'b'}}) {
    if (format.size() == 1 && std::string_view(letters).contains(format)) return kind;
  }
  refuse_type(name);
}

/// The last owner may be any thread.
struct HeldBuffer {
  Py_buffer view{};

  ~HeldBuffer() {
    if (view.obj == nullptr || !nb::is_alive()) return;
    const WithGil gil;
    PyBuffer_Release(&view);
  }
};

Array from_buffer(const std::string& name, nb::handle object) {
  const auto held = std::make_shared<HeldBuffer>();
  Py_buffer& view = held->view;
  if (PyObject_GetBuffer(object.ptr(), &view, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    refuse_type(name);
  }
  const std::string_view format = view.format;
  const bool is_big = format.starts_with('>') || format.starts_with('!');
  return Array::strided(name, {kind_of(name, format), static_cast<int>(view.itemsize)},
                        Shape(view.shape, view.shape + view.ndim),
                        Shape(view.strides, view.strides + view.ndim), view.buf, held,
                        is_big ? std::endian::big : std::endian::little);
}

Array from_dlpack(const std::string& name, nb::handle capsule) {
  const auto tensor = std::make_shared<nb::ndarray<nb::ro>>(nb::cast<nb::ndarray<nb::ro>>(capsule));
  const nb::dlpack::dtype type = tensor->dtype();
  const auto* kind = std::ranges::find(kKinds, Code{type.code}, &std::pair<char, Code>::second);
  if (kind == kKinds.end() || type.lanes != 1 || type.bits % 8 != 0) refuse_type(name);
  const DType dtype{kind->first, type.bits / 8};
  Shape shape(tensor->shape_ptr(), tensor->shape_ptr() + tensor->ndim());
  Shape strides(shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    strides[axis] = tensor->stride(axis) * dtype.bytes;
  const int device = tensor->device_type();
  if (device == nb::device::cpu::value || device == nb::device::cuda_host::value)
    return Array::strided(name, dtype, shape, strides, tensor->data(), tensor);
  // The adapter has had the producer order its work before that of the default stream.
  return Array::on_gpu(name, {tensor->data(), dtype, shape, strides, tensor->device_id()}, tensor);
}

}  // namespace

nb::object adapter(const char* function) {
  // It is never released, as Python may have ended by then.
  static nb::handle module;
  if (!module.is_valid()) module = nb::module_::import_("shardrun._arrays").release();
  return module.attr(function);
}

Array to_array(const std::string& name, nb::handle object) {
  // A subclass may mean more than its buffer says, as a masked array does.
  if (std::string_view(Py_TYPE(object.ptr())->tp_name) == "numpy.ndarray" &&
      !nb::cast<bool>(object.attr("dtype").attr("hasobject")))
    return from_buffer(name, object);
  const nb::object plain = adapter("plain")(name.c_str(), object);
  if (nb::isinstance<Array>(plain)) return nb::cast<Array>(plain);
  return PyCapsule_CheckExact(plain.ptr()) ? from_dlpack(name, plain) : from_buffer(name, plain);
}

nb::object to_python(const Array& array) {
  const nb::capsule owner(new Array(array),
                          [](void* held) noexcept { delete static_cast<Array*>(held); });
  std::vector<std::size_t> shape(std::from_range, array.shape());
  const auto [kind, bytes] = array.dtype();
  nb::dlpack::dtype dtype{
      std::to_underlying(std::ranges::find(kKinds, kind, &std::pair<char, Code>::first)->second),
      static_cast<std::uint8_t>(8 * bytes), 1};
  if (const GpuLayout* layout = array.source().gpu_layout()) {
    return nb::cast(nb::ndarray<nb::array_api>(const_cast<void*>(layout->data), shape.size(),
                                               shape.data(), owner, nullptr, dtype,
                                               nb::device::cuda::value, layout->ordinal));
  }
  // DLPack has no long double, so that goes as bytes.
  const bool is_long = bytes > 8 && kind == 'f';
  if (is_long) {
    shape.push_back(bytes);
    dtype = nb::dtype<std::uint8_t>();
  }
  static std::max_align_t nothing;
  const void* data = &nothing;
  if (array.size() > 0) data = array.source().view({0, array.size()});
  nb::object made = nb::cast(nb::ndarray<nb::numpy>(const_cast<void*>(data), shape.size(),
                                                    shape.data(), owner, nullptr, dtype));
  if (is_long) made = made.attr("view")("g").attr("squeeze")(-1);
  // It would otherwise be NumPy's longlong, which is not its int64.
  if (bytes == 8 && (kind == 'i' || kind == 'u')) made = made.attr("view")(kind == 'i' ? "l" : "L");
  return array.shape().empty() ? nb::object(made[nb::tuple()]) : made;
}

}  // namespace shardrun::python
