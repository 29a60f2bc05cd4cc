#pragma once

#include <string>

#include "support/files.hpp"

namespace shardrun::test {

struct Finished {
  int status;
  std::string out;
  std::string err;
};

/// Runs a bash script in `folder`, with the built `shardrun` and its `mpirun` on the path.
Finished shell(const Folder& folder, const std::string& script);

std::size_t occurrences(const std::string& text, const std::string& part);

}  // namespace shardrun::test
