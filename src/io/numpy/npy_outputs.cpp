#include "io/numpy/npy_outputs.hpp"

#include <algorithm>

#include "io/file.hpp"
#include "io/numpy/npy.hpp"
#include "io/shared_files.hpp"

namespace shardrun {

void NpyOutputs::declare(const std::string& name, DType dtype, const Shape& shape) {
  if (std::find(names_.begin(), names_.end(), name) == names_.end()) names_.push_back(name);
  const std::string header = npy_header(dtype, shape);
  write_at(name, 0, std::as_bytes(std::span(header)));
}

void NpyOutputs::write(const std::string& name, Index byte_offset,
                       std::span<const std::byte> bytes) {
  if (!bytes.empty()) write_at(name, kNpyDataOffset + byte_offset, bytes);
}

Array NpyOutputs::read(const std::string& name) const {
  return open_npy(path(name));
}

std::string NpyOutputs::path(const std::string& name) const {
  return folder_ + "/" + name + ".npy";
}

void NpyOutputs::sync() const {
  for (const std::string& name : written_) sync_to_disk(path(name));
}

/// Closing after each write surfaces the errors that a network file system holds back.
void NpyOutputs::write_at(const std::string& name, Index offset, std::span<const std::byte> bytes) {
  written_.insert(name);
  File file = File::for_writing(path(name));
  file.write(offset, bytes);
  file.close();
}

}  // namespace shardrun
