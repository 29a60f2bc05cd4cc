#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "shardrun/portable.hpp"

namespace shardrun {

/// The system's words for the current errno.
std::string system_message();

std::string host_name();

/// The path of a module that is installed in libshardrun's own folder.
std::string beside_library(const char* name);

/// Whether the folder's files take memory, as on tmpfs.
bool is_in_memory(const std::string& folder);
/// TMPDIR, unless that would take memory past the cap and there is a disk to use instead.
std::string temporary_folder();
/// The last such disk to try. The command sets it before a run.
std::string& spare_disk_folder();

class File {
 public:
  /// Refuses anything but a readable regular file.
  static File for_reading(const std::string& path);
  /// Creates the file if need be, and keeps what it holds.
  static File for_writing(const std::string& path);
  /// A nameless file in `folder`, or in the temporary folder if that is empty or in memory.
  static File temporary(const std::string& folder);

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Index size() const;
  void write(Index offset, std::span<const std::byte> bytes) const;
  /// Takes the space now, so that writing through a mapping cannot find the disk full.
  void reserve(Index offset, Index length) const;
  /// Reports the write errors that a network file system holds back until now.
  void close();

 private:
  File(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}
  int descriptor_;
  std::string name_;
};

/// Some bytes of a file. Only the pages that are touched are read.
class Mapping {
 public:
  /// An `offset` is a multiple of the page size.
  Mapping(const File& file, Index length, Index offset = 0, bool is_writable = false);
  explicit Mapping(const File& file) : Mapping(file, file.size()) {}
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  /// Fails if the file has been written to since it was mapped. Replacing or removing it does no
  /// harm.
  void require_unchanged() const;
  /// Fails if the file's name has come to mean another file, or none.
  void require_in_place() const;
  [[nodiscard]] std::byte* writable() const { return data_; }

  [[nodiscard]] std::span<const std::byte> bytes() const { return {data_, length_}; }
  [[nodiscard]] std::string_view text() const {
    return {reinterpret_cast<const char*>(data_), length_};
  }

 private:
  /// Empty unless the name still means the mapped file.
  [[nodiscard]] std::optional<struct stat> status_now() const;
  [[noreturn]] void fail_as_changed() const;

  std::byte* data_ = nullptr;
  std::size_t length_;
  std::string path_;
  struct stat status_{};
};

}  // namespace shardrun
