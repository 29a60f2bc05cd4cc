// The readers behind Array::open.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "shardrun/array.hpp"

namespace shardrun {

/// How one file is to be read.
struct Reading {
  std::string selector{};
  /// From `header=N:`.
  std::optional<Index> header{};
  int threads = 1;

  [[nodiscard]] std::string name_for(const std::string& path) const {
    return selector.empty() ? path : path + ":" + selector;
  }
};

/// The arrays of a file that holds several, by name. Each is opened, and checked, only on demand.
using Container = std::vector<std::pair<std::string, std::function<Array()>>>;
using TakeText = std::function<void(std::string_view)>;

Container list_npz(const std::string& path);
Container list_safetensors(const std::string& path);
/// The datasets in and below a group, by their paths from it; or one dataset, with no name.
extern "C" void shardrun_list_hdf5(const std::string& path, const std::string& place,
                                   Container& found);
extern "C" void shardrun_list_parquet(const std::string& path, Container& found);
/// False, with nothing taken, if the column does not hold strings.
extern "C" bool shardrun_read_parquet_texts(const std::string& path, const std::string& column,
                                            const TakeText& take);

/// Rows of `dtype`, each after its length as a 32-bit integer.
Array open_vecs(const std::string& path, DType dtype);
/// Rows of `dtype`, all after their count and length as 32-bit integers.
Array open_bin(const std::string& path, DType dtype);
Array open_delimited(const std::string& path, const Reading& reading);
NamedArrays open_delimited_columns(const std::string& path, const Reading& reading);
void read_delimited_texts(const std::string& path, const Reading& reading, const TakeText& take);
Array open_json_lines(const std::string& path, const Reading& reading);
void read_json_texts(const std::string& path, const Reading& reading, const TakeText& take);

/// One after another by rows, or along a new leading axis.
Array join(const std::string& name, std::vector<Array> parts, bool stacks);
/// With its axes in reverse order.
Array transposed(const Array& array);

/// What `[PREFIX:]…PATH[:SELECTOR]` names.
struct Location {
  /// In the order in which they are joined. A path that matches nothing stands for itself.
  std::vector<std::string> paths;
  Reading reading;
  bool is_glob = false;
  bool stacks = false;
  bool transposes = false;
};
Location locate(const std::string& text);

/// Every column of a text file, or every array of a container.
NamedArrays open_table(const std::string& location, int threads = 1);
/// A column of text or of integers, row by row. False, with nothing taken, for a plain file of
/// lines.
bool read_texts(const std::string& location, const TakeText& take);

}  // namespace shardrun
