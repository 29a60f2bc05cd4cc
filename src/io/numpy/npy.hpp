#pragma once

#include <string>

#include "io/file.hpp"
#include "shardrun/array.hpp"

namespace shardrun {

inline constexpr Index kMostNpyHeader = 64 * kKiB;

struct NpyHeader {
  DType dtype;
  Shape shape;
  bool swapped;
  bool fortran_order;
  Index data_offset;

  /// For a .npy file that begins at `start` in the mapping.
  [[nodiscard]] Array array_at(const std::string& name,
                               const std::shared_ptr<const Mapping>& mapping, Index start) const;
};

/// From the `start` of a file of `file_bytes`, which must be just what the header needs.
NpyHeader read_npy_header(const std::string& name, std::string_view start, Index file_bytes);

Array open_npy(const std::string& path);

/// The data of a written .npy starts here whatever its shape, which may be known only at the end.
inline constexpr Index kNpyDataOffset = 512;
std::string npy_header(DType dtype, const Shape& shape);

}  // namespace shardrun
