// The readers behind Array::open.
#pragma once

#include <string>

#include "shardrun/array.hpp"

namespace shardrun {

Array open_npy(const std::string& path);
/// Rows of `dtype`, each after its length as a 32-bit integer.
Array open_vecs(const std::string& path, DType dtype);
Array open_delimited(const std::string& path, const std::string& selector);

NamedArrays open_delimited_columns(const std::string& path);

/// Every column of a container.
NamedArrays open_table(const std::string& path);

/// The file that `PATH` or `PATH:SELECTOR` names.
std::string path_of(const std::string& location);

/// The data of a written .npy starts here whatever its shape, which may be known only at the end.
inline constexpr Index kNpyDataOffset = 512;
std::string npy_header(DType dtype, const Shape& shape);

}  // namespace shardrun
