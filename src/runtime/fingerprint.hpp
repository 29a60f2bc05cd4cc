#pragma once

#include <string>

#include "shardrun/job.hpp"

namespace shardrun {

/// Starts the line of an option that names a file.
inline constexpr std::string_view kPathLine = "the file of --";

/// Collective: a line for each thing that the result depends on. Arrays count by their contents,
/// which the ranks read between them, so moving or copying an input changes nothing.
std::string fingerprint(Context& context, const JobSpec& spec, const Arguments& arguments);

}  // namespace shardrun
