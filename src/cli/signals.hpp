#pragma once

#include <string>

namespace shardrun::cli {

/// From now on, a signal that ends the process first removes the unfinished folder and says why.
void handle_signals();

/// Names that folder; an empty path names none.
void remove_on_signal(const std::string& folder);

}  // namespace shardrun::cli
