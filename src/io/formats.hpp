// The readers behind Array::open.
#pragma once

#include <functional>
#include <string>

#include "shardrun/array.hpp"

namespace shardrun {

/// The arrays of a file that holds several, by name. Each is opened, and checked, only on demand.
using Container = std::vector<std::pair<std::string, std::function<Array()>>>;

Container list_npz(const std::string& path);
Container list_safetensors(const std::string& path);
/// The datasets in and below a group, by their paths from it; or one dataset, with no name.
extern "C" void shardrun_list_hdf5(const std::string& path, const std::string& place,
                                   Container& found);

/// Rows of `dtype`, each after its length as a 32-bit integer.
Array open_vecs(const std::string& path, DType dtype);
/// Rows of `dtype`, all after their count and length as 32-bit integers.
Array open_bin(const std::string& path, DType dtype);
Array open_delimited(const std::string& path, const std::string& selector, int threads);
NamedArrays open_delimited_columns(const std::string& path, const std::string& selector,
                                   int threads);

/// One after another by rows, or along a new leading axis.
Array join(const std::string& name, std::vector<Array> parts, bool stacks);

/// What `[stack:]PATH[:SELECTOR]` names.
struct Location {
  /// In natural order. A path that matches nothing stands for itself.
  std::vector<std::string> paths;
  std::string selector;
  bool is_glob = false;
  bool stacks = false;
};
Location locate(const std::string& text);

/// Every column of a text file, or every array of a container.
NamedArrays open_table(const std::string& location, int threads = 1);

}  // namespace shardrun
