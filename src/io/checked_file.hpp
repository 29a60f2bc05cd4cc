// A file of equal records that only grows, with a checksum for each record in a file beside it.
// A record is checked when it is first read, so opening a large file costs nothing.
#pragma once

#include <cstdint>
#include <string>

#include "shardrun/array.hpp"

namespace shardrun {

[[noreturn]] void refuse_damaged(const std::string& path);

struct CheckedFile {
  std::string path;
  DType dtype;
  /// The elements in a record.
  Index length;
  /// Tells this file's records from those of another.
  std::uint64_t seed;

  /// The first `count` records, as rows. What follows them does not matter.
  [[nodiscard]] Array open(Index count) const;
  /// Creates the file if need be.
  void write(Index first_record, std::span<const std::byte> records) const;
  void sync() const;
};

}  // namespace shardrun
