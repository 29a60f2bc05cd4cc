#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "shardrun/portable.hpp"

namespace shardrun {

class File;
class Mapping;

/// A nameless file for data that does not fit in memory. It vanishes with the process.
class SpillFile {
 public:
  /// An empty `folder` means the system's temporary folder.
  explicit SpillFile(const std::string& folder);
  ~SpillFile();

  void append(std::span<const std::byte> bytes);
  /// Makes the file this long, to be filled in any order.
  std::byte* reserve(Index bytes);
  /// All that was appended so far, until the next call.
  std::span<const std::byte> contents();

 private:
  std::unique_ptr<File> file_;
  std::unique_ptr<Mapping> mapping_;
  Index size_ = 0;
};

}  // namespace shardrun
