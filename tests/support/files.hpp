#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace shardrun::test {

/// A temporary folder that is removed with all it holds.
class Folder {
 public:
  Folder();
  ~Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;

  [[nodiscard]] std::string path(const std::string& name = "") const { return root_ / name; }
  /// Returns the file's path.
  std::string write(const std::string& name, std::string_view contents) const;
  [[nodiscard]] std::string read(const std::string& name) const;
  /// The names in a subfolder, hidden ones too, sorted.
  [[nodiscard]] std::vector<std::string> list(const std::string& name = "") const;

 private:
  std::filesystem::path root_;
};

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

/// A .npy file as NumPy lays it out, written without the product's own code.
std::string npy(const std::string& descr, const std::string& shape, const std::string& data,
                bool fortran_order = false, int version = 1);

}  // namespace shardrun::test
