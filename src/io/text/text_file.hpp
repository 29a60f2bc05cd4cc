#pragma once

#include <memory>
#include <vector>

#include "io/file.hpp"

namespace shardrun {

bool is_gzip(const std::string& path);

/// A `.gz` file is first unpacked into TMPDIR.
std::shared_ptr<const Mapping> map_text(const std::string& path);

/// Runs of whole lines, each about as long as a core's cache.
std::vector<std::string_view> pages_of_lines(std::string_view text);

}  // namespace shardrun
