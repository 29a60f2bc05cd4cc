// Files of checksummed records, which checkpoints are made of. docs/checkpoints.md has the layout.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "io/file.hpp"

namespace shardrun {

struct Record {
  std::string name;
  Index number;
  std::span<const std::byte> data;
};

std::uint64_t checksum(std::span<const std::byte> bytes, std::uint64_t seed);

class RecordWriter {
 public:
  /// Starts a file, in place of any that has its name.
  explicit RecordWriter(const std::string& path);

  void append(const Record& record);
  /// Puts what was appended on the disk, and returns the file's length.
  Index sync() const;

 private:
  File file_;
  Index length_ = 0;
};

/// The records in the `contents` of the file at `path`. Refuses damage and other versions.
std::vector<Record> read_records(const std::string& path, std::span<const std::byte> contents);

}  // namespace shardrun
