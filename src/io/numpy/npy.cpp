#include "io/numpy/npy.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <charconv>
#include <cstring>

#include "io/file.hpp"

#include "io/strided.hpp"
#include "io/text.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";

/// The Python dictionary at the start of the file.
struct Header {
  const std::string& path;
  std::string_view text;

  [[noreturn]] void damaged() const {
    refuse("{}: the .npy header is damaged; save the array again", path);
  }

  /// The text from the value of `key` on.
  [[nodiscard]] std::string_view after(std::string_view key) const {
    const auto value = text.find_first_not_of(" :", text.find(':', text.find(key)));
    if (value == std::string_view::npos) damaged();
    return text.substr(value);
  }

  [[nodiscard]] Shape shape() const {
    std::string_view rest = after("shape");
    if (rest.front() != '(' || rest.find(')') == std::string_view::npos) damaged();
    rest = rest.substr(1, rest.find(')') - 1);
    Shape shape;
    while (!trim(rest).empty()) {
      std::string_view item = trim(take_until(rest, ','));
      if (item.ends_with('L')) item.remove_suffix(1);  // Python 2 wrote long integers so.
      const Index length = parse_whole<Index>(item).value_or(-1);
      if (length < 0) damaged();
      shape.push_back(length);
    }
    return shape;
  }

  [[nodiscard]] std::pair<DType, bool> dtype_and_swap() const {
    std::string_view rest = after("descr");
    if (rest.front() == '[') refuse("{} holds records; save one field as a plain array", path);
    const char quote = rest.front();
    rest.remove_prefix(1);
    const std::string_view code = take_until(rest, quote);
    if (code.size() < 2) damaged();
    if (code[1] == 'O') refuse("{} holds pickled objects; save an array of numbers", path);
    DType dtype{code[1], 0};
    std::from_chars(code.begin() + 2, code.end(), dtype.bytes);
    if (!is_supported(dtype)) {
      refuse("{} has the type '{}'; save real numbers or booleans", path, excerpt(code));
    }
    return {dtype, code[0] == '>'};
  }
};

}  // namespace

NpyHeader read_npy_header(const std::string& name, std::string_view start, Index file_bytes) {
  if (!start.starts_with(kMagic) || start.size() < 12)
    refuse("{} is not a .npy file; write it with numpy.save", name);
  const int version = static_cast<unsigned char>(start[6]);
  if (version < 1 || version > 3) refuse("{}: unknown .npy version {}", name, version);
  const std::size_t header_start = version == 1 ? 10 : 12;
  std::uint32_t header_length = 0;
  std::memcpy(&header_length, &start[8], header_start - 8);
  const Header header{name, start.substr(0, kMostNpyHeader).substr(header_start, header_length)};
  if (header.text.size() < header_length) header.damaged();

  const auto [dtype, swapped] = header.dtype_and_swap();
  const std::string_view order = header.after("fortran_order");
  if (!order.starts_with("True") && !order.starts_with("False")) header.damaged();
  NpyHeader found{dtype, header.shape(), swapped, order.starts_with("True"),
                  static_cast<Index>(header_start + header_length)};
  const Index bytes = claimed_bytes(name, dtype, found.shape);
  const Index data = file_bytes - found.data_offset;
  require_whole(name, dtype, found.shape, data);
  if (bytes < data)
    refuse("{} has {} bytes after its {} array; save one array in each file", name, data - bytes,
           format_shape(found.shape));
  return found;
}

Array NpyHeader::array_at(const std::string& name, const std::shared_ptr<const Mapping>& mapping,
                          Index start) const {
  return mapped_array(name, mapping, start + data_offset, dtype, shape, swapped, fortran_order);
}

Array open_npy(const std::string& path) {
  const auto mapping = std::make_shared<const Mapping>(File::for_reading(path));
  return read_npy_header(path, mapping->text(), std::ssize(mapping->bytes()))
      .array_at(path, mapping, 0);
}

std::string npy_header(DType dtype, const Shape& shape) {
  constexpr Index kLength = kNpyDataOffset - 10;
  std::string header = fmt::format(
      "{}{:c}{:c}{:c}{:c}{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({}{}), }}", kMagic,
      '\1', '\0', static_cast<char>(kLength % 256), static_cast<char>(kLength / 256), dtype.kind,
      dtype.bytes, fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  header.resize(kNpyDataOffset - 1, ' ');
  return header + '\n';
}

}  // namespace shardrun
