#include "binding/arguments.hpp"

#include <nanobind/stl/string.h>

namespace shardrun::python {
namespace {

bool is_text(nb::handle value) {
  return nb::isinstance<nb::str>(value) || nb::hasattr(value, "__fspath__");
}

/// As the file system spells it, since it may be a path.
std::string to_text(nb::handle value) {
  PyObject* bytes = nullptr;
  if (PyUnicode_FSConverter((is_text(value) ? nb::borrow(value) : nb::str(value)).ptr(), &bytes) ==
      0)
    throw nb::python_error();
  return nb::steal<nb::bytes>(bytes).c_str();
}

Arguments::Value to_value(const Option& option, nb::handle value) {
  switch (option.kind) {
    case Kind::Flag:
      return static_cast<bool>(nb::bool_(value));
    case Kind::Integer:
      if (Index whole = 0; nb::try_cast(value, whole, false)) return whole;
      break;
    case Kind::Real:
      if (double real = 0; nb::try_cast(value, real)) return real;
      break;
    case Kind::Array:
      if (!is_text(value)) return to_array(option.name, value);
      break;
    case Kind::Text:
      if (nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value))
        return to_text(nb::str(",").attr("join")(value));
      break;
    case Kind::Path:
      if (!is_text(value)) refuse("{} needs the path of a file", option.name);
      break;
    case Kind::Texts: {
      if (is_text(value)) break;
      Texts texts;
      for (const nb::handle text : value) texts.push_back(to_text(text));
      return texts;
    }
    case Kind::NamedArrays:
    case Kind::Table: {
      if (is_text(value)) break;
      NamedArrays arrays;
      for (const nb::handle pair : adapter("columns")(option.name, value)) {
        const auto name = nb::cast<std::string>(pair[0]);
        const nb::object column = pair[1];
        arrays.emplace_back(
            name, is_text(column) ? Array::open(to_text(column)) : to_array(name, column));
      }
      return arrays;
    }
    default:
      break;
  }
  // The library parses it, or refuses it, as it would on the command line.
  return to_text(value);
}

}  // namespace

Arguments to_arguments(const JobSpec& spec, const nb::dict& keywords) {
  Arguments arguments;
  for (const auto [keyword, value] : keywords) {
    auto name = nb::cast<std::string>(keyword);
    std::ranges::replace(name, '_', '-');
    const auto option = std::ranges::find(spec.options, name, &Option::name);
    if (option == spec.options.end()) {
      throw nb::type_error(
          fmt::format("{} has no option '{}'", spec.name, nb::cast<std::string>(keyword)).c_str());
    }
    if (!value.is_none()) arguments.set(name, to_value(*option, value));
  }
  return arguments;
}

nb::dict to_python(const CallResults& results, const nb::dict& keywords) {
  nb::dict outputs;
  for (const auto& [name, array] : results.arrays) {
    const nb::object made = to_python(array);
    outputs[name.c_str()] =
        array.source().gpu_layout() != nullptr ? adapter("like_inputs")(made, keywords) : made;
  }
  return outputs;
}

}  // namespace shardrun::python
