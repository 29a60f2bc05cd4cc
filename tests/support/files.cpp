#include "support/files.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>

namespace shardrun::test {

namespace fs = std::filesystem;

Folder::Folder() {
  std::string name = fs::temp_directory_path() / "shardrun-test-XXXXXX";
  root_ = mkdtemp(name.data());
}

Folder::~Folder() {
  std::error_code ignored;
  fs::remove_all(root_, ignored);
}

std::string Folder::write(const std::string& name, std::string_view contents) const {
  fs::create_directories((root_ / name).parent_path());
  std::ofstream(path(name), std::ios::binary) << contents;
  return path(name);
}

std::string Folder::read(const std::string& name) const {
  return (std::ostringstream() << std::ifstream(path(name), std::ios::binary).rdbuf()).str();
}

std::vector<std::string> Folder::list(const std::string& name) const {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(path(name)))
    names.push_back(entry.path().filename());
  std::sort(names.begin(), names.end());
  return names;
}

std::string npy(const std::string& descr, const std::string& shape, const std::string& data,
                bool fortran_order, int version) {
  std::string header = "{'descr': '" + descr +
                       "', 'fortran_order': " + (fortran_order ? "True" : "False") +
                       ", 'shape': " + shape + ", }";
  std::string start = std::string("\x93NUMPY") + static_cast<char>(version) + '\0';
  start.resize(version == 1 ? 10 : 12);
  header.append(63 - (start.size() + header.size()) % 64, ' ') += '\n';
  start[8] = static_cast<char>(header.size());
  return start + header + data;
}

}  // namespace shardrun::test
